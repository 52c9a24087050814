"""The baseline for admission: it allows every pod."""

from flask import Flask, request

app = Flask(__name__)


@app.get("/readyz")
def readyz() -> str:
    return "ok"


@app.post("/mutate")
def mutate() -> dict[str, object]:
    response = {"uid": request.get_json()["request"]["uid"], "allowed": True}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
