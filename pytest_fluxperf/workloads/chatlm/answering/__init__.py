"""The stages that answer prompts: batch inference and the HTTP API."""
