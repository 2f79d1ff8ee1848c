import json
import os

import pytest
from prefect.blocks.core import Block
from prefect.blocks.system import Secret
from pydantic import SecretStr

from thorflow.errors import InputError
from thorflow.tasks.credentials import credentials_of

pytestmark = pytest.mark.usefixtures("prefect_server")
KEYS = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "hunter2"}


class AwsCredentials(Block):
    """The fields of prefect-aws's block that hold keys."""

    _block_type_name = "AWS Credentials"
    aws_access_key_id: str
    aws_secret_access_key: SecretStr


@pytest.mark.parametrize(
    "block",
    [
        Secret(value=KEYS),
        Secret(value=json.dumps(KEYS)),
        AwsCredentials(aws_access_key_id="key", aws_secret_access_key="hunter2"),
    ],
)
def test_a_block_s_keys_are_in_the_environment_only_while_they_are_needed(block):
    block.save("store", overwrite=True)
    before = dict(os.environ)
    with credentials_of(f"{block.get_block_type_slug()}/store"):
        assert KEYS.items() <= os.environ.items()
    assert dict(os.environ) == before


@pytest.mark.parametrize("name", ["secret/plain", "secret/absent", "hunter2"])
def test_a_refusal_does_not_repeat_the_secret(name):
    Secret(value="hunter2").save("plain", overwrite=True)
    with pytest.raises(InputError) as refusal, credentials_of(name):
        pass
    assert "hunter2" not in str(refusal.value)
