"""Stored keys hold digests of configs, and those depend on which fields the gateway declares."""

import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from infercache.upstream.facts import Served
from infercache_protos import inference

COMMON = """
name: "m" platform: "p" backend: "b" runtime: "r" default_model_filename: "m.onnx"
max_batch_size: 8
version_policy {specific {versions: [1, 3]}}
input {
    name: "x" data_type: TYPE_FP32 format: FORMAT_NCHW dims: [3, -1, -1] reshape {shape: [-1]}
    is_shape_tensor: true allow_ragged_batch: true optional: true is_non_linear_format_io: true
}
output {
    name: "y" data_type: TYPE_BF16 dims: [4] reshape {shape: [2, 2]} label_filename: "labels"
    is_shape_tensor: true is_non_linear_format_io: true
}
batch_input {kind: BATCH_ITEM_SHAPE target_name: "n" data_type: TYPE_INT32 source_input: "x"}
batch_output {target_name: "y" source_input: "x"}
instance_group {name: "g" kind: KIND_GPU count: 2 gpus: [0, 1] rate_limiter {priority: 2}}
optimization {
    graph {level: 1} priority: PRIORITY_MAX eager_batching: true input_pinned_memory {enable: true}
    cuda {graphs: true graph_spec {batch_size: 4 input {key: "x" value {dim: [3, 8, 8]}}}}
    execution_accelerators {gpu_execution_accelerator {
        name: "tensorrt" parameters [{key: "precision" value: "FP16"}, {key: "cache" value: "1"}]
    }}
}
parameters [{key: "b" value {string_value: "2"}}, {key: "a" value {string_value: "1"}}]
cc_model_filenames [{key: "8.0" value: "new.plan"}, {key: "7.5" value: "old.plan"}]
metric_tags [{key: "team" value: "search"}, {key: "stage" value: "live"}]
model_warmup {
    name: "w" batch_size: 2 count: 3
    inputs {key: "x" value {data_type: TYPE_FP32 dims: [3, 8, 8] random_data: true}}
    inputs {key: "z" value {data_type: TYPE_INT8 dims: [1] input_data_file: "z"}}
}
model_operations {op_library_filename: "ops.so"}
model_transaction_policy {decoupled: true}
model_repository_agents {agents {name: "checksum" parameters {key: "MD5:m" value: "00"}}}
response_cache {enable: true}
model_metrics {metric_control {metric_identifier {family: "f"} histogram_options {buckets: 0.5}}}
"""
SCHEDULING = {
    "dynamic": """dynamic_batching {
        preferred_batch_size: [4, 8] max_queue_delay_microseconds: 100 preserve_ordering: true
        priority_levels: 2 default_priority_level: 1 default_queue_policy {max_queue_size: 9}
        priority_queue_policy {key: 1 value {timeout_action: DELAY}}
        priority_queue_policy {key: 2 value {allow_timeout_override: true}}
    }""",
    "sequence": """sequence_batching {
        max_sequence_idle_microseconds: 5 oldest {max_candidate_sequences: 4}
        control_input {name: "start" control {int32_false_true: [0, 1]}}
        state {input_name: "in" initial_state {zero_data: true}} iterative_sequence: true
    }""",
    "ensemble": """ensemble_scheduling {
        max_inflight_requests: 4
        step {
            model_name: "s" model_version: -1 model_namespace: "n"
            input_map [{key: "b" value: "x"}, {key: "a" value: "x"}]
            output_map {key: "c" value: "y"}
        }
    }""",
}


def served(scheduling):
    config = text_format.Parse(COMMON + SCHEDULING[scheduling], model_config_pb2.ModelConfig())
    return Served.by_config(
        frozenset(), inference.ModelConfig.FromString(config.SerializeToString())
    )


# Never record these again: what is already in users' stores would stop hitting.
RECORDED = {
    "dynamic": ("4f6a899ce4f5ac7430f4c8d95cc55616", "c5054a3b55fb990343cb8b6d49047ecf"),
    "sequence": ("abe4f476d887124db0a4333c9cbff3cb", "a47319f0f8caa12ca3a99540906164fe"),
    "ensemble": ("e881f8aa0c0f734428d80eb8253c5218", "38ac9f77b343e13a7df82c3e903e21a5"),
}


@pytest.mark.parametrize("scheduling", SCHEDULING)
def test_a_config_has_the_digests_that_stores_hold(scheduling):
    model = served(scheduling)
    assert (model.description.hex(), model.exact.hex()) == RECORDED[scheduling]
