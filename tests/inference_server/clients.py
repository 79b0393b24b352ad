"""In-process clients of the inference server."""

from werkzeug.test import Client

from billhook.inference_server.app import InferenceApp
from billhook.inference_server.batching import BatchingPolicy
from billhook.inference_server.metrics import ServerMetrics
from billhook.inference_server.model import HostedModel
from billhook.runtime import Context

TOKEN = {"Authorization": "Bearer secret"}


def host_model(name, model, on_batch=lambda size: None, **options):
    return HostedModel(name, model, {}, Context(1, 1), BatchingPolicy(), on_batch, **options)


def create_client(*models):
    return Client(InferenceApp(models, ServerMetrics(), "secret"))
