# Parallel WaveGAN on Paddle. All but the smoke cases need PWGAN_CORPUS: see docs/pwgan.md.
cases:
  - extends: _pwgan_production.yaml
    launcher: none
    matrix: {batch_size: [6, 26]}
  - extends: _pwgan_production.yaml
    devices: 8
    matrix: {batch_size: [6, 26]}

  # The recipe starts the discriminator after 100,000 steps, so the cases above never train it.
  - extends: _pwgan_production.yaml
    network: pwgan_adversarial
    batch_size: 6
    params: {discriminator_start: 0}
    tolerance: {discriminator_loss: 5%}
    matrix: {devices: [1, 8]}

  - extends: _pwgan_smoke.yaml
    launcher: none
  - extends: _pwgan_smoke.yaml
    devices: 2
