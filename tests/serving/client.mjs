// node client.mjs URL LOG.csv: prints each row's probability, asking for twenty rows in each request.
import { readFileSync } from "node:fs";

const [url, log] = process.argv.slice(2);
const [names, ...lines] = readFileSync(log, "utf8").trim().split("\n").map((line) => line.split(","));
const typed = (text) => (/^-?[1-9]\d{0,8}$/.test(text) ? Number(text) : text);
const rows = lines.map((cells) => Object.fromEntries(names.map((name, at) => [name, typed(cells[at])])));

for (let first = 0; first < rows.length; first += 20) {
  const context = rows[first];
  const candidates = rows
    .slice(first, first + 20)
    .map((row) => Object.fromEntries(Object.entries(row).filter(([name, value]) => value !== context[name])));
  const response = await fetch(`${url}/predict`, { method: "POST", body: JSON.stringify({ context, candidates }) });
  console.log((await response.json()).probabilities.join("\n"));
}
