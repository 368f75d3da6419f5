from remote_child.client.tasks import TaskOptions as TaskOptions
