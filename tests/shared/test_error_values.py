import pickle

from remote_child.protocol.errors import Code, RemoteChildError


def test_an_error_crosses_a_process_pool_whole():
    error = pickle.loads(pickle.dumps(RemoteChildError(Code.NOT_FOUND, "No such child.", name="a")))
    assert (error.code, str(error), error.evidence) == ("not_found", "No such child.", {"name": "a"})
