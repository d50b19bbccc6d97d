# What the examples of docs/training.md need, and the type checker for all the Python here:
#   micromamba create -y -p /opt/sluice-training -f test/clients/training.yml
# SLUICE_TEST_TRAINING names another folder.
channels: [conda-forge]
dependencies: [python=3.12, pytorch-cpu, pytorch-lightning, jax, "jaxlib=*=cpu*", mypy]
