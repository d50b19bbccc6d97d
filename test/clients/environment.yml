# The tools that the tests here drive:
#   micromamba create -y -p /opt/sluice-clients -f test/clients/environment.yml
# SLUICE_TEST_CLIENTS names another folder. Snakemake comes from Debian.
channels: [conda-forge]
dependencies: [python=3.12, submitit, dask-jobqueue, parsl]
