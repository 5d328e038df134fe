import json
import os
import re
import socket
import sys

import pandas as pd

from tests.serving import serving

CONFIG = """ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
GresTypes=gpu
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:h100:8
PartitionName=main Nodes=ALL Default=YES
"""


def test_sbatch_takes_the_flags(tmp_path, monkeypatch, daemon, eventually):
    (tmp_path / "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().partition(".")[0], folder=tmp_path))
    (tmp_path / "gres.conf").write_text(f"Name=gpu Type=h100 File={tmp_path}/gpu[0-7]\n")
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (tmp_path / "munge.key").write_bytes(os.urandom(128))
    for gpu in range(8):
        (tmp_path / f"gpu{gpu}").touch()
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    monkeypatch.setenv("SLURM_TIME_FORMAT", "%s")
    files = " ".join(f"--{kind}-file={tmp_path}/munge.{kind}" for kind in ("key", "pid", "seed"))
    daemon(f"munged --foreground --force --socket={tmp_path}/munge.socket {files}")
    eventually("munge -n --socket=munge.socket")
    daemon("slurmctld -D")
    daemon("slurmd -D")
    eventually("sinfo -h -t idle -o %n")
    print(eventually("sbatch --version"))

    with serving(tmp_path) as client:
        advise = f"{sys.executable} -m racktwin recommend --url {client.base_url} --sbatch --gpus 4 --duration-h 2"
        # With every site full for three hours, the advice has to be a later start.
        until = (pd.Timestamp.now("UTC") + pd.Timedelta(hours=3)).isoformat()
        for site in ("texas", "pjm", "germany"):
            client.put(f"/v1/sites/{site}/occupancy", json={"gpus": 1024, "until": until})
        job = eventually(f"sbatch --parsable $({advise} --gpu-type h100 --book) --wrap true", seconds=0)

        (booking,), shown = client.get("/v1/bookings").json(), eventually(f"scontrol show job {job}")
        assert abs(int(re.search(r"EligibleTime=(\d+)", shown)[1]) - pd.Timestamp(booking["start"]).timestamp()) < 30
        assert "Reason=BeginTime" in shown and "gpu:h100:4" in shown and booking["id"] in shown
        assert client.put(
            f"/v1/sites/{booking['site']}/occupancy", json=json.loads(eventually("squeue --json"))
        ).is_success

    eventually(f"sbatch --parsable $({advise}) --wrap 'echo ran > proof'", seconds=0)
    assert eventually("cat proof") == "ran"
