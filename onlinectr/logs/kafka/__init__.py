"""A Kafka topic as a log. Its offsets are saved with the model, and none is committed to the brokers."""
