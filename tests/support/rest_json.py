"""Bodies of the KServe v2 REST protocol, written and read without the translator."""

import json

from infercache_protos import inference


def one_input(datatype, shape, data, rest="", name="x"):
    """`data`, and `rest` (more members of the body), are JSON text."""
    tensor = f'"name":"{name}","datatype":"{datatype}","shape":{shape},"data":{data}'
    return f'{{"inputs":[{{{tensor}}}]{rest and ","}{rest}}}'.encode("utf-8", "surrogateescape")


def decoded(body, header_length):
    """The JSON and the binary part. Floats are in hex, so that NaN and -0.0 compare by value."""
    end = len(body) if header_length is None else int(header_length)
    text = body[:end].decode("utf-8", "surrogateescape")
    return json.loads(text, parse_float=lambda it: float(it).hex(), parse_constant=str), body[end:]


def echoed(request):
    """The reply of a model whose outputs are its inputs."""
    sent = inference.ModelInferRequest.FromString(request.message)
    reply = inference.ModelInferResponse(
        model_name=sent.model_name, id=sent.id, raw_output_contents=sent.raw_input_contents
    )
    for tensor in sent.inputs:
        reply.outputs.add(name=tensor.name, datatype=tensor.datatype, shape=tensor.shape)
    return reply.SerializeToString()
