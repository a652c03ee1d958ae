"""The stages that train: pretraining, SFT and DPO."""
