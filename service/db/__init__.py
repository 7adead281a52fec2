"""The SQL schema, connections, and the serialization of jobs."""
