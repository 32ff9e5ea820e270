"""kubernetes-mcp-server on a real kube-apiserver and etcd. With no node, no Pod ever runs."""

import json
import ssl
import urllib.error
import urllib.request

from benchmarks.servers.pair import Case, Pair, free_port
from counterfoil.testing.journal import wait_until
from tests.servers.hosted.stand_in import INSTALLED, NODE_BIN
from tests.servers.stories import (
    ALWAYS_SETTLED,
    EXECUTED,
    FAILED,
    NOT_EXECUTED,
    UNCONFIRMED,
    UNLESS_IT_HELD_BEFORE,
    answered,
    each_tool,
    reply_lost,
    request_lost,
    suite,
)

BIN = INSTALLED / "kubernetes" / "bin"
POD = {"containers": [{"name": "app", "image": "app:1"}]}
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
PODS, MAPS = (f"/api/v1/namespaces/default/{kind}" for kind in ("pods", "configmaps"))
OTHER_MAPS = MAPS.replace("default", "kube-system")
MANIFEST = """\
apiVersion: v1
kind: ConfigMap
metadata: {{name: {name}}}
data:
  state: "it's on fire"
"""


class Kubernetes(Pair):
    title = "Kubernetes"
    recipe = "kubernetes"
    programs = (BIN / "etcd", BIN / "kube-apiserver", NODE_BIN / "kubernetes-mcp-server")
    tools = (
        *("resources_create_or_update", "resources_delete", "resources_scale"),
        *("pods_run", "pods_delete"),
    )
    not_run = {"pods_exec": "It needs a node."}  # noqa: RUF012

    def start(self):
        etcd, peer, port = free_port(), free_port(), free_port()
        store, self._url = f"http://127.0.0.1:{etcd}", f"https://127.0.0.1:{port}"
        self.serve(
            *(self.programs[0], "--listen-client-urls", store, "--advertise-client-urls", store),
            *("--listen-peer-urls", f"http://127.0.0.1:{peer}"),
            port=etcd,
        )
        (self.home / "tokens").write_text("dummy,ada,1,system:masters\n")
        # The certificate that it makes for itself has a key that can sign tokens too.
        key, certificate = self.home / "apiserver.key", self.home / "apiserver.crt"
        self.serve(
            *(self.programs[1], f"--etcd-servers={store}", f"--cert-dir={self.home}"),
            *("--bind-address=127.0.0.1", f"--secure-port={port}", "--token-auth-file=tokens"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount"),
            "--shutdown-watch-termination-grace-period=1s",
            port=port,
        )
        self._tls = ssl.create_default_context(cafile=certificate)
        wait_until(lambda: self.api("GET", "/api/v1/namespaces/default"), "the default namespace")
        cluster = {"server": self._url, "certificate-authority": str(certificate)}
        settings = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "ada", "user": {"token": "dummy"}}],
            "contexts": [
                {"name": name, "context": {"cluster": "test", "user": "ada", "namespace": space}}
                for name, space in {"test": "default", "other": "kube-system"}.items()
            ],
            "current-context": "test",
        }
        (self.home / "config").write_text(json.dumps(settings))
        self.command, self.env = [self.programs[2]], {"KUBECONFIG": str(self.home / "config")}

    def api(self, method, path, **body):
        """The object, or None if the API server has none."""
        headers = {"Authorization": "Bearer dummy", "Content-Type": "application/json"}
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(self._url + path, data, headers, method=method)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        )
        try:
            with opener.open(request) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            if method != "GET":
                raise
            return error.close()

    def resources_create_or_update(self):
        name = self.fresh("map")
        arguments = {"resource": MANIFEST.format(name=name)}
        return Case(arguments, lambda: self._count(MAPS, name))

    def resources_delete(self):
        self.api("POST", MAPS, metadata={"name": (name := self.fresh("map"))})
        arguments = {"apiVersion": "v1", "kind": "ConfigMap", "name": name}
        return Case(arguments, lambda: 1 - self._count(MAPS, name))

    def deletion_in_another_context(self):
        self.api("POST", OTHER_MAPS, metadata={"name": (name := self.fresh("map"))})
        arguments = {"apiVersion": "v1", "kind": "ConfigMap", "name": name, "context": "other"}
        return Case(arguments, lambda: 1 - self._count(OTHER_MAPS, name))

    def two_maps(self):
        first, last = self.fresh("map"), self.fresh("map")
        manifest = "---\n".join(MANIFEST.format(name=name) for name in (first, last))
        return Case({"resource": manifest}, lambda: self._count(MAPS, last))

    def resources_scale(self):
        name, spec = self.fresh("app"), self._deployment("app:1")
        self.api("POST", DEPLOYMENTS, metadata={"name": name}, spec=spec)
        arguments = {"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "scale": 0}
        return Case(arguments, lambda: self._generation(name))

    def new_image(self):
        name = self.resources_scale().arguments["name"]
        wanted = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}}
        manifest = json.dumps(wanted | {"spec": self._deployment("app:2")})
        return Case({"resource": manifest}, lambda: self._generation(name))

    def pods_run(self):
        name = self.fresh("pod")
        return Case({"name": name, "image": "app:1"}, lambda: self._count(PODS, name))

    def pods_delete(self):
        self.api("POST", PODS, metadata={"name": (name := self.fresh("pod"))}, spec=POD)
        return Case({"name": name}, lambda: 1 - self._count(PODS, name))

    def _deployment(self, image):
        labels, pod = {"app": "app"}, {"containers": [{"name": "app", "image": image}]}
        template = {"metadata": {"labels": labels}, "spec": pod}
        return {"selector": {"matchLabels": labels}, "template": template}

    def _count(self, path, name):
        return int(self.api("GET", f"{path}/{name}") is not None)

    def _generation(self, name):
        return self.api("GET", f"{DEPLOYMENTS}/{name}")["metadata"]["generation"]


def made_again(cluster, arguments):
    cluster.api("POST", PODS, metadata={"name": arguments["name"]}, spec=POD)


def another_map(cluster, arguments):
    name = arguments["resource"].split("name: ")[1].split("}")[0]
    cluster.api("POST", MAPS, metadata={"name": name}, data={"state": "fine"})


APPLY = "resources_create_or_update"
STORIES = {
    **each_tool(
        {
            APPLY: UNLESS_IT_HELD_BEFORE,
            "resources_delete": ALWAYS_SETTLED,
            "resources_scale": UNLESS_IT_HELD_BEFORE,
            "pods_run": UNLESS_IT_HELD_BEFORE,
            "pods_delete": ALWAYS_SETTLED,
        }
    ),
    "a change beside the API server's defaults": reply_lost(
        APPLY, EXECUTED, case=Kubernetes.new_image
    ),
    "a deletion in another context": reply_lost(
        "resources_delete", EXECUTED, case=Kubernetes.deletion_in_another_context
    ),
    "two objects": reply_lost(APPLY, EXECUTED, case=Kubernetes.two_maps),
    "two objects that never arrive": request_lost(APPLY, NOT_EXECUTED, case=Kubernetes.two_maps),
    "somebody else makes that name": request_lost(APPLY, UNCONFIRMED, meanwhile=another_map),
    "a deleted Pod is made again": reply_lost("pods_delete", UNCONFIRMED, meanwhile=made_again),
    "a name that is refused": answered("pods_run", FAILED, {"name": "Connection timeout"}),
}

TestKubernetes = suite(Kubernetes, STORIES)
