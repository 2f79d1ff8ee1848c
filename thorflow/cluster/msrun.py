"""MindSpore's `msrun`, tied to the life of the supervisor that starts it."""

from thorflow.cluster.lifeline import die_with_parent

if __name__ == "__main__":
    die_with_parent()
    from mindspore.parallel.cluster.run import main

    main()
