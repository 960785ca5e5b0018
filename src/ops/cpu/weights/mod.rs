//! Weight matrices in the form that the tiles read.
//!
//! [`packer`] makes a [`packed`] matrix at load. Quantized weights lie as [`layout`] says, and come
//! either from floats ([`quantize`]) or from a GGUF file ([`ggml`]).

pub mod float_rows;
pub mod ggml;
pub mod layout;
pub mod packed;
pub mod packer;
pub mod quantize;
