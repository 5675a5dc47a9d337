"""The compose file and the manifests, before real validators. No engine or kubelet runs them."""

import ast
import json
import subprocess
from pathlib import Path

import pytest
import yaml

from client import Client
from daemon import ROOT
from engine import CACHE, Program, readme_request, run, wait_until

DOCKER = ROOT / "docker"
TOOLS = CACHE / "conda/bin"


def load(name):
    return yaml.safe_load((DOCKER / name).read_text())


def test_the_compose_file():
    compose = [TOOLS / "docker-compose", "-f", DOCKER / "compose.yaml"]
    services = json.loads(run(*compose, "config", "--format=json"))["services"]
    for service in services.values():
        assert all(Path(volume["source"]).exists() for volume in service.get("volumes", []))
    built = {name: service["build"] for name, service in services.items() if "build" in service}
    assert all(Path(build["context"], build["dockerfile"]).exists() for build in built.values())

    replicas = ["q8d-1:8000", "q8d-2:8000"]
    assert [f"{name}:8000" for name in built] == replicas
    assert list(services["haproxy"]["environment"].values()) == replicas
    assert load("prometheus.yml")["scrape_configs"][0]["static_configs"][0]["targets"] == replicas


@pytest.fixture(scope="module")
def kubectl(network, tmp_path_factory):
    """A command line for a real API server, which admits only pods of the restricted standard."""
    folder = tmp_path_factory.mktemp("kubernetes")
    run("openssl", "genrsa", "-out", folder / "accounts.key")
    (folder / "tokens").write_text("test,admin,1,system:masters\n")
    server = [
        *(TOOLS / "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=."),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--token-auth-file=tokens"),
        *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
        *("--service-account-issuer=test", "--service-account-key-file=accounts.key"),
        "--service-account-signing-key-file=accounts.key",
    ]
    command = [
        *(TOOLS / "kubectl", "--kubeconfig=/dev/null", "--server=https://127.0.0.1:6443"),
        *(f"--certificate-authority={folder}/apiserver.crt", f"--cache-dir={folder}/cache"),
        *("--token=test", "--namespace=q8d", "--warnings-as-errors"),
    ]
    with (
        Program(folder / "etcd.log", TOOLS / "etcd", cwd=folder),
        Program(folder / "apiserver.log", *server, cwd=folder),
    ):
        probe = [*command, "get", "--raw=/readyz"]
        wait_until(lambda: subprocess.run(probe, capture_output=True).returncode == 0, pause=1)
        run(*command, "create", "namespace", "q8d")
        run(*command, "label", "namespace", "q8d", "pod-security.kubernetes.io/enforce=restricted")
        run(*command, "create", "serviceaccount", "default")
        yield command


def create_pod(kubectl, name, spec, labels=None):
    metadata = {"name": name, "labels": labels}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    run(*kubectl, "create", "--validate=strict", "-f", "-", input=json.dumps(pod))


def assert_probes_pass(spec):
    ports = {port["name"]: port["containerPort"] for port in spec.get("ports", [])}
    probes = [value["httpGet"] for key, value in spec.items() if key.endswith("Probe")]
    assert probes
    for probe in probes:
        Client("127.0.0.2", ports.get(probe["port"], probe["port"])).get(probe["path"]).ok()


def test_the_api_server_accepts_the_manifests(kubectl):
    applied = run(*kubectl, "apply", "--validate=strict", "-k", DOCKER / "kubernetes", "-o=json")
    specs = {item["kind"]: item["spec"] for item in json.loads(applied)["items"]}
    assert set(specs) == {"Deployment", "HorizontalPodAutoscaler", "PodDisruptionBudget", "Service"}

    template = specs["Deployment"]["template"]
    labels = template["metadata"]["labels"]
    create_pod(kubectl, "replica", template["spec"], labels)
    assert specs["Service"]["selector"] == labels
    assert specs["PodDisruptionBudget"]["selector"]["matchLabels"] == labels
    run(*kubectl, "get", "deployment", specs["HorizontalPodAutoscaler"]["scaleTargetRef"]["name"])


def test_the_api_server_refuses_a_mistyped_field(kubectl):
    mistyped = (DOCKER / "kubernetes/deployment.yaml").read_text().replace("httpGet", "httpget")
    with pytest.raises(AssertionError, match="unknown field"):
        run(*kubectl, "create", "--validate=strict", "-f", "-", input=mistyped)


def test_the_image_runs_as_the_deployment_says(container):
    (spec,) = load("kubernetes/deployment.yaml")["spec"]["template"]["spec"]["containers"]
    container(args=spec["args"]).start()
    assert_probes_pass(spec)
    assert readme_request("127.0.0.2") == "one"


def kserve_types():
    """The fields and their types for each class that KServe generates from its API."""
    types = {}
    for path in (CACHE / "kserve/kserve/models").glob("v1*.py"):
        (generated,) = (n for n in ast.parse(path.read_text()).body if isinstance(n, ast.ClassDef))
        assignments = (node for node in generated.body if isinstance(node, ast.Assign))
        tables = {node.targets[0].id: ast.literal_eval(node.value) for node in assignments}
        names, kinds = tables["attribute_map"], tables["openapi_types"]
        types[generated.name] = {names[field]: kind for field, kind in kinds.items()}
    return types


def assert_is_a(value, kind, types):
    """Kubernetes' own types, such as a container, are left to the API server."""
    if kind.startswith("list["):
        assert isinstance(value, list), kind
        for item in value:
            assert_is_a(item, kind[len("list[") : -1], types)
    elif kind in types:
        for field, member in value.items():
            assert field in types[kind], f"{kind} has no field {field}"
            assert_is_a(member, types[kind][field], types)
    else:
        assert type(value) is {"str": str, "int": int, "bool": bool}.get(kind, dict), (value, kind)


@pytest.mark.parametrize("name", ["runtime", "inference-service"])
def test_the_kserve_objects_have_only_fields_that_its_sdk_knows(name):
    manifest, types = load(f"kserve/{name}.yaml"), kserve_types()
    kind = manifest["apiVersion"].split("/")[1].capitalize() + manifest["kind"]
    assert kind in types
    assert_is_a(manifest, kind, types)


def test_the_image_runs_as_the_kserve_runtime_says(kubectl, container):
    (spec,) = load("kserve/runtime.yaml")["spec"]["containers"]
    create_pod(kubectl, "predictor", {"containers": [spec]})
    name = load("kserve/inference-service.yaml")["metadata"]["name"]
    args = [argument.replace("{{.Name}}", name) for argument in spec["args"]]
    container(args=args, volumes={"/mnt/models": ROOT / "examples/models"}).start()
    assert_probes_pass(spec)
    Client("127.0.0.2", 8080).get(f"/v2/models/{name}/ready").ok()
