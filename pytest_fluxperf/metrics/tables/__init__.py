"""Reads the tables that trainers write beside their logs: TensorBoard, CSV, JSON Lines and trainer_state.json."""
