/** The terms of the web UI with their definitions. */
export const GLOSSARY = {
  Agreement: "The fraction of samples on which the changed model gives the original's answer.",
  "Batch size": "How many samples go through the model in one run.",
  "Confidence interval":
    "The range that holds the true value with 95% confidence. More samples make it narrower.",
  "Compiled model":
    "An ONNX file with a shared library of Billhook's kernels. Stock ONNX Runtime runs it in any language, without Billhook.",
  Cores: "How many CPU cores one run may use. Time with as many as you will deploy on.",
  Engine: "The program that runs a model: Billhook's own, ONNX Runtime or OpenVINO.",
  Epoch: "One pass over the training data.",
  "Fixed time": "Time spent outside the layers, which no pruning can remove.",
  Goal: "What the plan must reach. Among the plans that do, Billhook selects the one with the lowest loss.",
  Int8: "Computing with 8-bit integers in place of 32-bit floats. Sensitive layers stay in float.",
  Latency: "The time that one run of the model takes.",
  Layer: "A weight tensor that can be pruned, with the nodes that use it.",
  "Learning rate": "The size of the optimizer's steps while the model is fine-tuned.",
  Loss: "How far the model's outputs move from the original's. Zero means no change.",
  "Loss profile": "How much pruning each layer, alone, to each sparsity changes the outputs.",
  MACs: "Multiply-accumulate operations in one run: the arithmetic that the model asks for.",
  Measured: "Observed by running the real model.",
  Opset: "The version of ONNX's operators that the file was written for.",
  Parameters: "The numbers that the model learned in training.",
  Pattern:
    "Where zeros may go: anywhere, in blocks of 4 inputs, 2 in every 4, or as whole channels and heads that are then removed.",
  Percentile: "p90 is the time within which 90% of the runs finished; p50 is the median.",
  Pin: "A sparsity that you fix for a layer. The other layers make up the difference.",
  Plan: "A sparsity, pattern and precision for each layer, chosen for a goal.",
  "Plain int8":
    "The original quantized by ONNX Runtime's own tool, without pruning: the baseline to beat.",
  Predicted: "Estimated from the profiles, without running the changed model.",
  Preprocessing: "How a raw image or text becomes the model's input. It must match the training.",
  "Quality drop":
    "Points lost against the original in the task's metric, such as accuracy or mAP. Without labels, the original's answers are the reference.",
  Recipe: "A plan with a training schedule, as YAML. Fine-tuning with it allows higher sparsity.",
  Samples: "A few hundred real inputs, split into calibration, validation and test samples.",
  Sensitivity: "The loss from pruning this one layer. Sensitive layers should keep more weights.",
  Sparsity: "The fraction of weights that are zero. Billhook's engine skips their work.",
  "Speed profile":
    "Each layer's measured time at each sparsity, for one CPU, shape and core count.",
  "Speed-up": "How many times faster than the original model in ONNX Runtime.",
  Task: "What the model does. It determines how labels are read and which metric measures quality.",
  Throughput: "Samples finished each second.",
  "Time budget": "When it is used up, the search stops and the best model so far is measured.",
  Tolerance:
    "Two values match if they differ by at most absolute + relative × the reference value.",
  Verdict: "Whether the measured result met the goal, missed it, or needs more samples to tell.",
  "Weight decay": "L2 regularization: shrinks all weights at each training step.",
  Worker: "A machine that runs jobs. Time on the CPU that you will deploy on.",
} as const;

export type TermName = keyof typeof GLOSSARY;
