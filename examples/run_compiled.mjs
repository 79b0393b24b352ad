// Runs a compiled model from Node.js 26 through its C ABI. The structs are those of model.h.
//
//   node run_compiled.mjs DIR/model.so SHAPE FILE [SHAPE FILE]...
//
// Each input is a shape such as 1,3,224,224 and a file of raw elements. Output i is written to
// output<i>.bin.
import ffi from "node:ffi";
import { readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";

const TENSOR_WORDS = 4;
const TENSOR_INFO_WORDS = 6;

const [libraryPath, ...inputArguments] = process.argv.slice(2);
const { functions: billhook } = ffi.dlopen(resolve(libraryPath), {
  billhook_describe: { return: "pointer" },
  billhook_load: { arguments: ["int64"], return: "pointer" },
  billhook_run: { arguments: ["pointer", "pointer", "int64", "pointer", "int64"], return: "int32" },
  billhook_last_error: { arguments: ["pointer"], return: "pointer" },
  billhook_free: { arguments: ["pointer"] },
});

const readWords = (address, count) =>
  new BigUint64Array(ffi.toArrayBuffer(address, 8 * Number(count)));

function readTensorInfo(array, index) {
  const address = array + BigInt(8 * TENSOR_INFO_WORDS * index);
  const [name, elementType, elementBytes] = readWords(address, TENSOR_INFO_WORDS);
  return { name: ffi.toString(name), elementType, elementBytes };
}

const countBytes = (shape, info) =>
  Number(shape.reduce((product, size) => product * size, info.elementBytes));

const model = billhook.billhook_load(0n);
if (!model) throw new Error(ffi.toString(billhook.billhook_last_error(0n)));
const [inputCount, inputInfos, outputCount, outputInfos] = readWords(
  billhook.billhook_describe(),
  4,
);

const inputs = Array.from({ length: Number(inputCount) }, (_, index) => {
  const info = readTensorInfo(inputInfos, index);
  const shape = BigUint64Array.from(inputArguments[2 * index].split(","), BigInt);
  const data = readFileSync(inputArguments[2 * index + 1]);
  if (data.length !== countBytes(shape, info)) throw new Error(`${info.name}: wrong file size.`);
  return { info, shape, data };
});
const inputTensors = BigUint64Array.from(
  inputs.flatMap(({ info, shape, data }) => [
    info.elementType,
    BigInt(shape.length),
    ffi.getRawPointer(shape),
    ffi.getRawPointer(data),
  ]),
);
const outputTensors = new BigUint64Array(TENSOR_WORDS * Number(outputCount));
const [inputAddress, outputAddress] = [inputTensors, outputTensors].map(ffi.getRawPointer);
if (billhook.billhook_run(model, inputAddress, inputCount, outputAddress, outputCount)) {
  throw new Error(ffi.toString(billhook.billhook_last_error(model)));
}

for (let index = 0; index < outputCount; index++) {
  const info = readTensorInfo(outputInfos, index);
  const [, rank, shapeAddress, data] = outputTensors.subarray(TENSOR_WORDS * index);
  const shape = readWords(shapeAddress, rank);
  writeFileSync(`output${index}.bin`, ffi.toBuffer(data, countBytes(shape, info)));
  console.log(`${info.name}: ${shape.join(" ")}`);
}
billhook.billhook_free(model);
