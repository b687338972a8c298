//! What an ONNX file says of itself, read with no engine. The messages are those of onnx.proto,
//! less the fields that play no part here.

use prost::Message;

const FLOAT32: i32 = 1;
const EXTERNAL: i32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum OnnxError {
    #[error("it is not an ONNX file. PyTorch's own files must be exported first")]
    NotOnnx,
    #[error(
        "its weights are in another file (external data), which the bundle's hash would miss. \
         Export it with external_data=False, or join them in Python: \
         onnx.save(onnx.load(\"in.onnx\"), \"whole.onnx\")"
    )]
    ExternalData,
    #[error("it has {0} inputs, not 1")]
    Inputs(usize),
    #[error("its input is not float32")]
    NotFloat32,
    #[error("it takes {0}, not N×3×H×W with H equal to W")]
    Shape(String),
}

/// The side of window that the file fixes, if it does. Fails for a file that no bundle could hold.
pub fn fixed_window(onnx: &[u8]) -> Result<Option<u32>, OnnxError> {
    let graph = Model::decode(onnx).ok().and_then(|model| model.graph).ok_or(OnnxError::NotOnnx)?;
    if graph.has_external_data() {
        return Err(OnnxError::ExternalData);
    }
    // Older exporters list the weights among the inputs.
    let is_weight = |input: &Input| graph.initializers.iter().any(|it| it.name == input.name);
    let inputs: Vec<_> = graph.inputs.iter().filter(|input| !is_weight(input)).collect();
    let [input] = inputs[..] else { return Err(OnnxError::Inputs(inputs.len())) };
    let tensor = input.kind.as_ref().and_then(|kind| kind.tensor.as_ref());
    let tensor = tensor.filter(|it| it.element == FLOAT32).ok_or(OnnxError::NotFloat32)?;
    let sizes = tensor.shape.iter().flat_map(|shape| &shape.sizes);
    let sizes: Vec<_> =
        sizes.map(|size| u32::try_from(size.fixed).ok().filter(|&size| size > 0)).collect();
    match sizes[..] {
        [] => Ok(None),
        [_, None | Some(3), height, width] if height.or(width) == width.or(height) => {
            Ok(height.or(width))
        }
        _ => {
            let words = sizes.iter().map(|size| size.map_or("?".into(), |size| size.to_string()));
            Err(OnnxError::Shape(words.collect::<Vec<_>>().join("×")))
        }
    }
}

impl Graph {
    fn has_external_data(&self) -> bool {
        let attributes = || self.nodes.iter().flat_map(|node| &node.attributes);
        let mut tensors = self.initializers.iter().chain(attributes().flat_map(|it| &it.tensor));
        tensors.any(|tensor| tensor.location == EXTERNAL)
            || attributes().flat_map(|it| &it.graph).any(Self::has_external_data)
    }
}

#[derive(Message)]
struct Model {
    #[prost(message, optional, tag = "7")]
    graph: Option<Graph>,
}

#[derive(Message)]
struct Graph {
    #[prost(message, repeated, tag = "1")]
    nodes: Vec<Node>,
    #[prost(message, repeated, tag = "5")]
    initializers: Vec<Tensor>,
    #[prost(message, repeated, tag = "11")]
    inputs: Vec<Input>,
}

#[derive(Message)]
struct Node {
    #[prost(message, repeated, tag = "5")]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
struct Attribute {
    #[prost(message, optional, tag = "5")]
    tensor: Option<Tensor>,
    #[prost(message, optional, tag = "6")]
    graph: Option<Graph>,
}

#[derive(Message)]
struct Tensor {
    #[prost(string, tag = "8")]
    name: String,
    #[prost(int32, tag = "14")]
    location: i32,
}

#[derive(Message)]
struct Input {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    kind: Option<Type>,
}

#[derive(Message)]
struct Type {
    #[prost(message, optional, tag = "1")]
    tensor: Option<TensorType>,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = "1")]
    element: i32,
    #[prost(message, optional, tag = "2")]
    shape: Option<Shape>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = "1")]
    sizes: Vec<Size>,
}

#[derive(Message)]
struct Size {
    /// 0 where the size is a symbol, or unstated.
    #[prost(int64, tag = "1")]
    fixed: i64,
}
