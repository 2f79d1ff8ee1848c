# prefect deploy --prefect-file deployments/prefect.yaml --all
#
# The entry points are modules, so a worker needs Thorflow installed and no checkout.
name: thorflow

# Relative paths, such as the default store, then start from the worker's home.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $HOME }}"

deployments:
  - name: on-demand
    entrypoint: thorflow.flows.train.train
    parameters:
      recipe: demo
    work_pool:
      name: thorflow

  - name: on-demand
    entrypoint: thorflow.flows.evaluate.evaluate
    work_pool:
      name: thorflow
