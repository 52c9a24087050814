"""The baselines for admission. It allows every pod: unchanged, or with one recorded patch for all of a job's."""

from flask import Flask, request

app = Flask(__name__)
_recorded: dict[str, str] = {}


@app.get("/readyz")
def readyz() -> str:
    return "ok"


@app.put("/patch")
def record() -> str:
    _recorded.clear()
    _recorded.update(request.get_json())
    return "ok"


@app.post("/mutate")
def mutate() -> dict[str, object]:
    asked = request.get_json()["request"]
    response = {"uid": asked["uid"], "allowed": True} | ({} if asked["dryRun"] else _recorded)
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
