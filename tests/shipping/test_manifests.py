"""The Compose file and the Kubernetes manifests: valid, and in step with haproxy.cfg."""

import json
import re
import subprocess
import sys

import kubernetes_validate
import pytest
import yaml

from kernelwire_server import cli
from support.processes import run_script
from support.tools import KSERVE, ROOT

DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
KUSTOMIZATION = yaml.safe_load((DEPLOY / "kustomization.yaml").read_text())
RESOURCES = {
    f"{resource['kind']}/{resource['metadata']['name']}": resource
    for path in KUSTOMIZATION["resources"]
    for resource in yaml.safe_load_all((DEPLOY / path).read_text())
}
RUNTIME = yaml.safe_load((DEPLOY / "kserve.yaml").read_text())
PROXY_CONFIG = (DEPLOY / "haproxy.cfg").read_text()
SESSION_HOSTS = re.findall(r'server \S+ "(\S+)\.\$\{REPLICAS\}', PROXY_CONFIG)


def pod(name):
    return RESOURCES[name]["spec"]["template"]


@pytest.mark.parametrize("version", ["1.27", "1.36"])
@pytest.mark.parametrize("name", RESOURCES)
def test_resources_fit_the_kubernetes_schemas(name, version):
    assert kubernetes_validate.validate(RESOURCES[name], version, strict=True) == version


def test_the_schemas_catch_a_misspelt_field():
    budget = RESOURCES["PodDisruptionBudget/kernelwire"] | {"spec": {"maxUnavailible": 1}}
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(budget, "1.36", strict=True)


def test_the_compose_file_fits_its_schema():
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    assert subprocess.run([*command, DEPLOY / "compose.yaml"]).returncode == 0


def test_the_proxy_hashes_over_the_replicas_that_it_lists():
    (count,) = re.findall(r"proc\.session_replicas int\((\d+)\)", PROXY_CONFIG)
    assert [f"kernelwire-{n}" for n in range(int(count))] == SESSION_HOSTS


def test_compose_has_the_names_that_the_proxy_looks_up():
    domain = COMPOSE["services"]["proxy"]["environment"]["REPLICAS"]
    for host in SESSION_HOSTS:
        aliases = COMPOSE["services"][host]["networks"]["default"]["aliases"]
        assert aliases == [domain, f"{host}.{domain}"]


def test_kubernetes_has_the_names_that_the_proxy_looks_up():
    replicas = RESOURCES["StatefulSet/kernelwire"]["spec"]
    assert set(SESSION_HOSTS) <= {f"kernelwire-{n}" for n in range(replicas["replicas"])}
    assert RESOURCES[f"Service/{replicas['serviceName']}"]["spec"]["clusterIP"] == "None"
    (proxy,) = pod("Deployment/kernelwire-proxy")["spec"]["containers"]
    domain = next(entry["value"] for entry in proxy["env"] if entry["name"] == "REPLICAS")
    assert domain.split(".")[0] == replicas["serviceName"]


@pytest.mark.parametrize(
    ("name", "workload"),
    [
        ("Service/kernelwire", "Deployment/kernelwire-proxy"),
        ("Service/kernelwire-replicas", "StatefulSet/kernelwire"),
        ("PodDisruptionBudget/kernelwire", "StatefulSet/kernelwire"),
        ("PodDisruptionBudget/kernelwire-proxy", "Deployment/kernelwire-proxy"),
    ],
)
def test_selectors_pick_their_pods(name, workload):
    selector = RESOURCES[name]["spec"]["selector"]
    assert selector.get("matchLabels", selector) == pod(workload)["metadata"]["labels"]


@pytest.mark.parametrize("spec", [pod("StatefulSet/kernelwire")["spec"], RUNTIME["spec"]])
def test_the_server_has_the_flags_that_its_pod_passes(spec):
    (server,) = spec["containers"]
    known = {flag for option in cli.main.params for flag in option.opts}
    assert {argument.split("=")[0] for argument in server["args"]} <= known


def test_the_serving_runtime_s_pod_fits_the_kubernetes_schema():
    spec = {key: RUNTIME["spec"][key] for key in ("containers", "volumes")}
    resource = {"apiVersion": "v1", "kind": "Pod", "metadata": RUNTIME["metadata"], "spec": spec}
    assert kubernetes_validate.validate(resource, "1.36", strict=True) == "1.36"


@pytest.mark.slow
def test_the_kserve_resources_fit_kserve_s_schema():
    """Its package's models are generated from that. The test above has Kubernetes' own types."""
    script = """
        import json, re, sys
        sys.path.insert(0, sys.argv[1])
        import kserve

        def check(value, kind):
            if items := re.fullmatch(r"list\\[(.*)\\]", kind):
                return type(value) is list and all(check(each, items[1]) for each in value)
            if kind in ("str", "bool", "int"):
                return type(value).__name__ == kind
            if (model := getattr(kserve.models, kind, None)) is None:
                return type(value) is dict
            names = {key: name for name, key in model.attribute_map.items()}
            if not names.keys() >= value.keys():
                return False
            model(**{names[key]: each for key, each in value.items()})  # It checks required ones.
            return all(check(each, model.openapi_types[names[key]]) for key, each in value.items())

        for each in json.loads(sys.argv[2]):
            print(check(each, each["apiVersion"].split("/")[1].capitalize() + each["kind"]))
    """
    (example,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
    misspelt = RUNTIME | {"spec": RUNTIME["spec"] | {"protocolVersion": ["grpc-v2"]}}
    resources = json.dumps([RUNTIME, yaml.safe_load(example), misspelt])
    assert run_script(script, KSERVE, resources) == ["True", "True", "False"]
