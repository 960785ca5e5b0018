//! The layers from a pooled row to logits. They see one row for each input, and so run on the host, in f32.

use anyhow::{Context, Result, ensure};

use crate::model::nn::soft_cap;
use crate::model::weights::Weights;
use crate::ops::Matrix;

/// The running sums of a dot product. Their number is fixed, and with it the order of the terms.
const SUMS: usize = 16;

pub struct Head {
    /// What tanh follows.
    pooler: Option<Dense>,
    output: Dense,
}

struct Dense {
    rows: Vec<Vec<f32>>,
    biases: Vec<f32>,
}

impl Head {
    /// From modules of these names, wherever the checkpoint keeps them.
    pub fn classifier(weights: &Weights, pooler: Option<&str>, output: &str, width: usize) -> Result<Self> {
        let pooler = pooler.map(|name| Dense::load(weights, name, Some(width), width)).transpose()?;
        Ok(Self { pooler, output: Dense::load(weights, output, None, width)? })
    }

    /// The logit of one row of a matrix of `shape`, less that of another.
    pub fn difference(weights: &Weights, module: &str, shape: [usize; 2], rows: [u32; 2]) -> Result<Self> {
        let matrix = weights.stack(&[(whole_name(weights, module)? + ".weight", shape.to_vec())])?;
        let [yes, no] = rows.map(|row| row as usize).map(|row| {
            ensure!(row < shape[0], "token {row} is outside the model's vocabulary");
            matrix.read_floats(row..row + 1)
        });
        let row = yes?.iter().zip(no?).map(|(yes, no)| yes - no).collect();
        Ok(Self { pooler: None, output: Dense { rows: vec![row], biases: vec![0.0] } })
    }

    pub fn width(&self) -> usize {
        self.output.rows.len()
    }

    pub fn apply(&self, mut row: Vec<f32>) -> Vec<f32> {
        if let Some(pooler) = &self.pooler {
            row = pooler.apply(&row);
            soft_cap(&mut row, 1.0);
        }
        self.output.apply(&row)
    }
}

impl Dense {
    /// Without `outputs`, it has as many as the tensor.
    fn load(weights: &Weights, module: &str, outputs: Option<usize>, inputs: usize) -> Result<Self> {
        let module = whole_name(weights, module)?;
        let [weight, bias] = ["weight", "bias"].map(|ending| format!("{module}.{ending}"));
        let outputs = outputs.or(weights.rows_of(&weight)).unwrap_or(1).max(1);
        let read = |name, shape| weights.stack(&[(name, shape)])?.read_floats(0..outputs);
        let rows = read(weight, vec![outputs, inputs])?.chunks(inputs).map(<[_]>::to_vec).collect();
        let biases =
            if weights.rows_of(&bias).is_some() { read(bias, vec![outputs])? } else { vec![0.0; outputs] };
        Ok(Self { rows, biases })
    }

    fn apply(&self, x: &[f32]) -> Vec<f32> {
        self.rows.iter().zip(&self.biases).map(|(row, bias)| dot(row, x) + bias).collect()
    }
}

fn whole_name(weights: &Weights, module: &str) -> Result<String> {
    let prefix = weights.prefix_of(&format!("{module}.weight"));
    let prefix = prefix
        .with_context(|| format!("the weights have no tensor {module}.weight, which its head needs"))?;
    Ok(format!("{prefix}{module}"))
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; SUMS];
    for (a, b) in a.chunks(SUMS).zip(b.chunks(SUMS)) {
        sums.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (a, b))| *sum += a * b);
    }
    sums.iter().sum()
}
