// node score.cjs MODEL.onnx: reads a JSON object of columns, and prints each row's probability.
const ort = require("onnxruntime-node");

const columns = JSON.parse(require("node:fs").readFileSync(0, "utf8"));
const tensor = (values) => new ort.Tensor(typeof values[0] === "string" ? "string" : "float64", values);
ort.InferenceSession.create(process.argv[2]).then(async (session) => {
  const inputs = Object.fromEntries(session.inputNames.map((name) => [name, tensor(columns[name])]));
  console.log((await session.run(inputs)).probability.data.join("\n"));
});
