"""Seeded corruption of valid models: of their bytes, or of one protobuf field."""

import random

import onnx

NUMBERS = (-(1 << 40), -7, -1, 0, 1, 2, 3, 5, 8, 16, 17, 99, 1 << 40)
STRINGS = ("", "x", "MatMul", "Conv", "Reshape", "Gather", "If", "Constant", "axis", "group", "..")


def mutate_model(model: onnx.ModelProto, seed: int) -> bytes:
    rng = random.Random(seed)
    if seed % 4 == 0:
        content = bytearray(model.SerializeToString())
        for _ in range(rng.randint(1, 4)):
            # The nodes come first and the inputs last; the middle is only weights.
            content[rng.randrange(-150, min(600, len(content)))] = rng.randrange(256)
        return bytes(content)
    names = [name for node in model.graph.node for name in (*node.input, *node.output)]
    for _ in range(rng.randint(1, 2)):
        _mutate_field(*rng.choice(list(_walk_fields(model))), rng, [*STRINGS, *names])
    return model.SerializeToString()


def _walk_fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.type == field.TYPE_MESSAGE:
            for child in value if field.is_repeated else [value]:
                yield from _walk_fields(child)


def _mutate_field(message, field, rng, strings):
    value = getattr(message, field.name)
    if field.type == field.TYPE_MESSAGE or rng.random() < 0.2:
        if field.is_repeated:
            del value[rng.randrange(len(value))]
        else:
            message.ClearField(field.name)
        return
    if field.type == field.TYPE_STRING:
        new = rng.choice(strings)
    elif field.type == field.TYPE_BYTES:
        new = rng.randbytes(rng.choice([0, 3, 8] if field.is_repeated else [3, len(value)]))
    elif field.type == field.TYPE_ENUM:
        new = rng.choice(field.enum_type.values).number
    else:
        new = rng.choice(NUMBERS[1:-1] if field.type == field.TYPE_INT32 else NUMBERS)
    if field.is_repeated:
        value[rng.randrange(len(value))] = new
    else:
        setattr(message, field.name, new)
