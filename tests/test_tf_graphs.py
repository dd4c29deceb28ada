"""Frozen graphs."""

import numpy as np
import pytest

import binweights as bw
from support import assert_same, need, random_array
from tf_files import read, roles, write_graph

DTYPES = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64"


@pytest.fixture
def tf():
    return need("tensorflow")


def test_every_dtype_as_content_and_as_a_list_of_any_length(tf, tmp_path, rng, out):
    protos = {}
    for dtype in [*DTYPES.split(), "complex64", "complex128", "float8_e5m2"]:
        protos[dtype] = tf.make_tensor_proto(random_array(rng, (2, 3, 4), dtype))
        protos[f"{dtype}/scalar"] = tf.make_tensor_proto(random_array(rng, (), dtype))
        for length in (0, 1, 17, 24):
            proto = protos[f"{dtype}/{length}"] = tf.make_tensor_proto(random_array(rng, 0, dtype))
            for value in random_array(rng, length, dtype):
                data = tf.make_tensor_proto(value)
                if dtype.startswith("float8"):
                    proto.float8_val += value.tobytes()
                else:
                    proto.MergeFrom(data)
            proto.tensor_shape.CopyFrom(protos[dtype].tensor_shape)
    expected = {
        name: tf.io.parse_tensor(proto.SerializeToString(), proto.dtype).numpy()
        for name, proto in protos.items()
    }
    path = write_graph(tmp_path / "graph", {**protos, "word": np.array(b"a")})
    assert_same(read(path), expected)
    bw.convert(path, out, include="*/17", transpose={"*/17": (2, 1, 0)})
    assert_same(bw.load(out), {name: v.T for name, v in expected.items() if name.endswith("/17")})


def test_a_few_bytes_cannot_describe_terabytes(tf, tmp_path):
    proto = tf.make_tensor_proto(1.0)
    proto.tensor_shape.dim.add(size=1 << 39)
    with pytest.raises(bw.BinweightsError, match="the limit is 4,294,967,296"):
        bw.open(write_graph(tmp_path / "graph.pb", {"w": proto}))


def test_roles_come_from_what_the_graph_does(tf, tmp_path, rng):
    with tf.Graph().as_default() as graph:

        def constant(name, *shape):
            return tf.identity(tf.constant(random_array(rng, shape), name=name))

        x = tf.compat.v1.placeholder("float32", (1, 4, 4, 2))
        tf.nn.bias_add(tf.nn.conv2d(x, constant("a", 2, 2, 2, 2), 1, "SAME"), constant("b", 2))
        tf.nn.conv2d_transpose(x, constant("conv/kernel", 2, 2, 2, 2), x.shape, 1)
        tf.matmul(x[0, 0], constant("c", 2, 2))
        tf.matmul(x[0, 0], constant("fc/kernel", 2, 2), transpose_b=True)
        tf.matmul(x[0, 0], constant("d", 2, 8), name="rnn/while/lstm_cell/MatMul")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert {name: role for name, role in roles(tmp_path / "graph.pb").items() if role} == {
        "a": "conv_kernel",
        "b": "bias",
        "conv/kernel": "conv_transpose_kernel",
        "c": "dense_kernel",
    }


def test_a_frozen_keras_model_has_its_layers_names(tf, tmp_path, rng):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    keras = need("tf_keras")
    layers = [keras.layers.Conv2D(2, 2, name="c"), keras.layers.BatchNormalization(name="bn")]
    model = keras.Sequential([keras.Input((3, 3, 2)), *layers], name="net")
    model.set_weights([random_array(rng, w.shape) for w in model.get_weights()])
    function = tf.function(model).get_concrete_function(tf.TensorSpec((1, 3, 3, 2)))
    graph = convert_variables_to_constants_v2(function).graph.as_graph_def()
    (tmp_path / "graph.pb").write_bytes(graph.SerializeToString())
    expected = {f"net/{w.name[:-2]}": w.numpy() for w in model.weights}
    assert_same(read(tmp_path / "graph.pb"), expected)


def test_a_saved_model_of_constants_and_one_that_lost_its_variables(tf, tmp_path, rng):
    values = random_array(rng, (2, 2))
    module = tf.Module()
    module.f = tf.function(lambda x: x @ values, [tf.TensorSpec((1, 2))])
    tf.saved_model.save(module, str(tmp_path / "constant"))
    (tmp_path / "constant/variables/variables.index").unlink()
    found = [name for name, role in roles(tmp_path / "constant").items() if role]
    assert_same(read(tmp_path / "constant")[found[0]], values)
    module.w = tf.Variable(values)
    module.f = tf.function(lambda x: x @ module.w, [tf.TensorSpec((1, 2))])
    tf.saved_model.save(module, str(tmp_path / "variable"))
    (tmp_path / "variable/variables/variables.index").unlink()
    with pytest.raises(bw.BinweightsError, match=r"not frozen.*variables/"):
        read(tmp_path / "variable")
