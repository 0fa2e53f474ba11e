"""cluster.yaml, the configuration of Ray's cluster launcher."""

import json
from importlib.metadata import distribution
from pathlib import Path

import jsonschema
import pytest
import yaml
from cli_process import PROJECT_ROOT


@pytest.fixture
def config():
    return yaml.safe_load((PROJECT_ROOT / "cluster.yaml").read_text())


def test_config_matches_ray_schema_and_opens_only_ssh(config):
    schema_path = distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    jsonschema.validate(config, json.loads(schema_path.read_text()))
    firewall_rules = config["provider"]["security_group"]["IpPermissions"]
    assert [(rule["FromPort"], rule["ToPort"]) for rule in firewall_rules] == [(22, 22)]
    node_types = config["available_node_types"]
    assert node_types["head"]["resources"] == {"CPU": 0}
    assert node_types["gpu"]["node_config"]["InstanceMarketOptions"]["MarketType"] == "spot"


def test_launcher_resolves_token_image_and_file_mounts(monkeypatch, config):
    from ray.autoscaler._private import commands, util
    from ray.autoscaler._private.aws import config as aws

    monkeypatch.chdir(PROJECT_ROOT)
    config = util.prepare_config(config)
    assert commands._ships_local_auth_token(config)
    # Ray fills in no default image, and AWS cannot launch the placeholder.
    aws._check_ami(config)
    (image_id,) = {node_type["node_config"]["ImageId"] for node_type in config["available_node_types"].values()}
    assert not image_id.startswith("ami-")

    hashed_paths = []

    def open_and_record(path, mode):
        hashed_paths.append(path)
        return Path(path).open(mode)

    monkeypatch.setattr(util, "open", open_and_record, raising=False)
    util.hash_runtime_conf(config["file_mounts"], None, [])
    assert {"pyproject.toml", "uv.lock", "methods/registry/catalog.json", "README.md", "LICENSE"} <= set(hashed_paths)
    assert not any(".venv" in path or ".git" in path for path in hashed_paths)
    assert not any("--user" in command for command in config["head_setup_commands"])
