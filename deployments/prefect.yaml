# `thorflow serve` registers these. With a work pool of your own, edit a copy and run:
#
#     prefect deploy --prefect-file deployments/prefect.yaml --all
#
# The entry points are modules, so a worker needs Thorflow installed and no checkout.
name: thorflow

# The automations that resume crashed runs and send notifications. They act on the tags below.
push:
  - thorflow.deployments.automations.install:
      notify: null # a notification block, such as slack-webhook/alerts
      notify_after_hours: 26 # without a nightly run

# Relative paths, such as the default store, start from here.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $HOME }}"

definitions:
  work_pool: &work_pool
    name: thorflow
    job_variables:
      env:
        PREFECT_FLOWS_HEARTBEAT_FREQUENCY: "30"

# None has a concurrency limit: runs of one model wait for its lock in the store.
deployments:
  - name: on-demand
    entrypoint: thorflow.flows.train.train
    description: Train a model, evaluate it and publish it.
    tags: [thorflow]
    parameters:
      recipe: demo
    work_pool: *work_pool

  - name: nightly
    entrypoint: thorflow.flows.train.train
    description: Retrain every night, unless data, settings and code are unchanged.
    tags: [thorflow, thorflow-nightly]
    parameters:
      recipe: demo
      skip_unchanged: true
    schedules:
      - slug: nightly
        cron: "0 2 * * *"
        timezone: UTC
    work_pool: *work_pool

  - name: on-demand
    entrypoint: thorflow.flows.evaluate.evaluate
    description: Score a published model.
    tags: [thorflow]
    work_pool: *work_pool

  # In a queue of their own, so that a second worker can take them while a run trains.
  - name: on-demand
    entrypoint: thorflow.flows.aliases.promote
    description: Make a version champion, whatever the gate said.
    tags: [thorflow]
    work_pool: {<<: *work_pool, work_queue_name: aliases}

  - name: on-demand
    entrypoint: thorflow.flows.aliases.rollback
    description: Return to an earlier champion, or lift the hold on it.
    tags: [thorflow]
    work_pool: {<<: *work_pool, work_queue_name: aliases}
