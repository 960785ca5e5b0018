//! The inputs that bring sums of 16-bit integers closest to overflowing.

use candle_core::{Device, Tensor};
use half::bf16;

use super::levels;
use crate::ops::{Matrix, Ops, Precision};

const INPUTS: usize = 512;

struct Rows(Vec<bf16>);

impl Matrix for Rows {
    fn precision(&self) -> Precision {
        Precision::Bf16
    }

    fn shape(&self) -> (usize, usize) {
        (self.0.len() / INPUTS, INPUTS)
    }

    fn read(&self, rows: std::ops::Range<usize>, bytes: &mut [u8]) -> anyhow::Result<()> {
        bytes.copy_from_slice(bytemuck::cast_slice(&self.0[rows.start * INPUTS..rows.end * INPUTS]));
        Ok(())
    }
}

/// Each size of bf16 between two powers of two, and some far from them.
fn sizes() -> impl Iterator<Item = f32> + Clone {
    (128..256).map(|mantissa| mantissa as f32 / 128.0).chain([-1.0, 2f32.powi(-30), 2f32.powi(30)])
}

#[test]
fn a_row_times_itself_is_right_however_its_size_is_spread() {
    let spreads = [1, 2, 4, 64, INPUTS];
    let rows = sizes().flat_map(|size| spreads.map(|count| (size, count)));
    let values =
        rows.clone().flat_map(|(size, count)| (0..INPUTS).map(move |at| f32::from(at < count) * size));
    let matrix = Rows(values.clone().map(bf16::from_f32).collect());
    let x = Tensor::from_vec(values.collect(), matrix.shape(), &Device::Cpu).unwrap();
    for cpu in levels(1) {
        let products = cpu.linear(&x, &cpu.load_linear(&matrix, None).unwrap()).unwrap();
        for (index, (row, (size, count))) in
            products.to_vec2::<f32>().unwrap().iter().zip(rows.clone()).enumerate()
        {
            let error = row[index] / (size * size * count as f32) - 1.0;
            assert!(error.abs() < 3e-4, "{}, {count} of {size}: {error}", cpu.level);
        }
    }
}

#[test]
fn a_weight_or_an_input_that_is_not_finite_reaches_the_output() {
    for (cpu, bad) in
        [f32::NAN, f32::INFINITY].into_iter().flat_map(|bad| levels(1).zip(std::iter::repeat(bad)))
    {
        let mut values = vec![1.0; 2 * INPUTS];
        values[7] = bad;
        let matrix = Rows(values.iter().copied().map(bf16::from_f32).collect());
        let x = Tensor::from_vec(values, matrix.shape(), &Device::Cpu).unwrap();
        let products = cpu.linear(&x, &cpu.load_linear(&matrix, None).unwrap()).unwrap();
        let products = products.flatten_all().unwrap().to_vec1::<f32>().unwrap();
        assert_eq!(Vec::from_iter(products.iter().map(|it| it.is_finite())), [false, false, false, true]);
    }
}
