"""The lines that open a model in each of ONNX Runtime's language bindings."""

import json
from string import Template

from billhook.deployment.description import LIBRARY_NAMES, MODEL_NAME

_TEMPLATES = {
    "Python": """\
import onnxruntime

options = onnxruntime.SessionOptions()
options.register_custom_ops_library($library)
session = onnxruntime.InferenceSession($model, options)
outputs = session.run(None, inputs)
""",
    "C++": """\
#include <onnxruntime_cxx_api.h>

Ort::Env env;
Ort::SessionOptions options;
options.RegisterCustomOpsLibrary(ORT_TSTR($library));
Ort::Session session(env, ORT_TSTR($model), options);
""",
    "C#": """\
using Microsoft.ML.OnnxRuntime;

using var options = new SessionOptions();
options.RegisterCustomOpLibrary($library);
using var session = new InferenceSession($model, options);
""",
    "Java": """\
import ai.onnxruntime.*;

var options = new OrtSession.SessionOptions();
options.registerCustomOpLibrary($library);
var session = OrtEnvironment.getEnvironment().createSession($model, options);
""",
    "Rust": """\
use ort::session::Session;

let mut session = Session::builder()?
    .with_operator_library($library)?
    .commit_from_file($model)?;
""",
}


def get_usage_snippets(
    library_name: str | None = LIBRARY_NAMES["linux"], model_name: str = MODEL_NAME
) -> dict[str, str]:
    """Return the code for each language. Without `library_name`, it opens a standard ONNX file."""
    # Without a directory, the dynamic loader would search the system's paths instead.
    paths = {"library": f"./{library_name}", "model": model_name}
    literals = {key: json.dumps(path, ensure_ascii=False) for key, path in paths.items()}
    snippets = {}
    for language, template in _TEMPLATES.items():
        lines = template.splitlines(keepends=True)
        kept_lines = (line for line in lines if library_name or "$library" not in line)
        snippets[language] = Template("".join(kept_lines)).substitute(literals)
    return snippets
