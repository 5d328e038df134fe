import json
import time

from tests.serving import serving

NODES = [f"node{number}" for number in range(4)]


def write_telemetry(path):
    """Every node runs hot but node2."""
    lines = [
        f"nvidia_smi,host={node},index={gpu},uuid=GPU-{node}-{gpu} "
        f"temperature_gpu={(50 if node == 'node2' else 75) + hour % 3},"
        f"power_draw={500 + hour % 5},utilization_gpu=90 {int(time.time() - 3600 * hour)}000000000"
        for node in NODES for gpu in range(8) for hour in range(48)
    ]  # fmt: skip
    path.write_text("\n".join(lines))


def test_kube_scheduler_places_a_pod_through_the_extender(tmp_path, daemon, eventually):
    def write(name, **content):
        (tmp_path / name).write_text(json.dumps(content))

    def placed(name):
        box = {"name": "c", "image": "none", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
        write("pod.json", apiVersion="v1", kind="Pod", metadata={"name": name}, spec={"containers": [box]})
        eventually(f"{kubectl} create -f pod.json")
        return eventually(f"{kubectl} get pod {name} -o jsonpath={{.spec.nodeName}}")

    kubectl = "kubectl --kubeconfig kubeconfig --cache-dir cache"
    write_telemetry(tmp_path / "gpus.lp")
    (tmp_path / "site.toml").write_text('[[sites]]\nsite = "air-12kw"\ntelemetry = "gpus.lp"\n')
    (tmp_path / "tokens.csv").write_text("test-token,admin,1,system:masters\n")
    eventually("openssl genrsa -out accounts.key 2048 && echo made")
    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": "certs/apiserver.crt"}
    write(
        "kubeconfig", apiVersion="v1", kind="Config", users=[{"name": "u", "user": {"token": "test-token"}}],
        clusters=[{"name": "c", "cluster": cluster}],
        contexts=[{"name": "x", "context": {"cluster": "c", "user": "u"}}], **{"current-context": "x"},
    )  # fmt: skip
    daemon("etcd --data-dir etcd")
    daemon(
        "kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 "
        "--endpoint-reconciler-type none --disable-admission-plugins ServiceAccount,TaintNodesByCondition "
        "--cert-dir certs --token-auth-file tokens.csv --service-cluster-ip-range "
        "10.0.0.0/24 --service-account-issuer test "
        "--service-account-key-file accounts.key --service-account-signing-key-file accounts.key"
    )
    room = {"cpu": "64", "memory": "1Ti", "pods": "100", "nvidia.com/gpu": "8"}
    nodes = [
        {"apiVersion": "v1", "kind": "Node", "metadata": {"name": n}, "status": {"allocatable": room, "capacity": room}}
        for n in NODES
    ]
    write("nodes.json", apiVersion="v1", kind="List", items=nodes)
    eventually(f"{kubectl} get --raw /readyz")
    eventually(f"{kubectl} create -f nodes.json")
    print(eventually("kube-scheduler --version"))

    with serving(tmp_path, "site.toml") as client:
        extender = {
            "urlPrefix": f"{client.base_url}/v1/kubernetes",
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
        }
        write(
            "scheduler.json", apiVersion="kubescheduler.config.k8s.io/v1", kind="KubeSchedulerConfiguration",
            clientConnection={"kubeconfig": "kubeconfig"}, leaderElection={"leaderElect": False},
            extenders=[extender | {"weight": 5, "nodeCacheCapable": True, "ignorable": True}],
        )  # fmt: skip
        daemon("kube-scheduler --config scheduler.json --secure-port 0")
        assert [placed(f"steered-{number}") for number in range(3)] == ["node2"] * 3

    assert placed("without-the-service") in NODES
