"""A Kubernetes scheduler extender. It never leaves a pod without a node."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from racktwin.api.service import Service
from racktwin.errors import InputError

_GPUS = ("nvidia.com/", "amd.com/gpu", "gpu.intel.com/", "habana.ai/", "deviceclass.resource.kubernetes.io/")


class Metadata(BaseModel, extra="allow"):
    name: Annotated[str, Field(max_length=253)]


class Node(BaseModel, extra="allow"):
    metadata: Metadata


class NodeList(BaseModel, extra="allow"):
    items: list[Node] | None = None


class Resources(BaseModel):
    limits: dict[str, Any] | None = None
    requests: dict[str, Any] | None = None

    @property
    def has_gpus(self) -> bool:
        asked = {**(self.requests or {}), **(self.limits or {})}
        return any(name.startswith(_GPUS) and count not in (0, "0") for name, count in asked.items())


class Container(BaseModel):
    resources: Resources = Resources()


class PodSpec(BaseModel):
    containers: list[Container] | None = None
    initContainers: list[Container] | None = None
    resourceClaims: list[Any] | None = None


class PodObject(BaseModel):
    spec: PodSpec = PodSpec()


class Arguments(BaseModel):
    """What kube-scheduler sends: `NodeNames` with nodeCacheCapable, and otherwise `Nodes`."""

    Pod: PodObject = PodObject()
    NodeNames: list[Annotated[str, Field(max_length=253)]] | None = None
    Nodes: NodeList | None = None

    @property
    def names(self) -> list[str]:
        return self.NodeNames or [node.metadata.name for node in (self.Nodes and self.Nodes.items) or ()]

    @property
    def wants_gpus(self) -> bool:
        """A pod does not say what its claims are for, so any claim counts as one for GPUs."""
        spec = self.Pod.spec
        containers = [*(spec.containers or ()), *(spec.initContainers or ())]
        return bool(spec.resourceClaims) or any(one.resources.has_gpus for one in containers)


_POD = {"spec": {"containers": [{"resources": {"limits": {"nvidia.com/gpu": "4"}}}]}}
Asked = Annotated[Arguments, Body(openapi_examples={"pod": {"value": {"Pod": _POD, "NodeNames": ["a", "b"]}}})]


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1/kubernetes", tags=["kubernetes"])

    @router.post("/filter")
    def filter_nodes(asked: Asked) -> Response:
        """Keep a GPU pod off the servers on the drain list, unless there are no others."""
        drained = service.devices.drained(asked.names) if asked.wants_gpus else {}
        failed = {name: drained[name] for name in asked.names if name in drained}
        failed = failed if len(failed) < len(set(asked.names)) else {}
        if asked.NodeNames is not None or not asked.Nodes:
            return JSONResponse(
                {"NodeNames": [name for name in asked.names if name not in failed], "FailedNodes": failed}
            )
        try:
            kept = [node.model_dump() for node in asked.Nodes.items or () if node.metadata.name not in failed]
            return JSONResponse({"Nodes": {"items": kept}, "FailedNodes": failed})
        except (ValueError, RecursionError):
            raise InputError("These nodes hold values that are no valid JSON.") from None

    @router.post("/prioritize")
    def prioritize(asked: Asked) -> list[dict[str, Any]]:
        """Score nodes from 0 to 10 for a GPU pod: healthy, cool and efficient ones highest."""
        scores = service.devices.scores(asked.names) if asked.wants_gpus else [0] * len(asked.names)
        return [{"Host": name, "Score": score} for name, score in zip(asked.names, scores, strict=True)]

    return router
