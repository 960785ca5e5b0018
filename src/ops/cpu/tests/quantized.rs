use std::ops::Range;

use anyhow::Result;
use candle_core::quantized::QTensor;
use candle_core::{Device, Tensor};

use super::{bits, levels};
use crate::ops::check::exact_in_bytes;
use crate::ops::matrix::noise;
use crate::ops::{
    BlockType, Blocks, Matrix, Ops, Precision, Quantization, Synthetic, synthetic, with_aligned,
};

const INPUTS: usize = 768;
const TUNED: [BlockType; 11] = {
    use BlockType::*;
    [Q8_0, Q5_0, Q5_1, Q4_0, Q4_1, Q4K, Q5K, Q6K, Iq4Nl, Iq4Xs, Mxfp4]
};

/// A matrix in one block type.
struct Part {
    kind: BlockType,
    bytes: Vec<u8>,
}

impl Part {
    /// Absent if candle cannot write the type.
    fn quantize(floats: &Tensor, kind: BlockType) -> Option<Self> {
        let bytes = QTensor::quantize(floats, kind.in_candle()?).unwrap().data().unwrap().to_vec();
        Some(Self { kind, bytes })
    }

    /// Rows of 4-bit codes from a codebook, with the bytes that `byte` gives for each place, and scales that keep
    /// the weights below about 0.1.
    fn coded(rows: usize, kind: BlockType, byte: impl Fn(usize) -> u8) -> Self {
        let mut bytes = Vec::from_iter((0..rows * INPUTS / kind.weights() * kind.bytes()).map(byte));
        for block in bytes.chunks_mut(kind.bytes()) {
            match kind {
                BlockType::Mxfp4 => block[0] = 118 + block[0] % 4,
                // The upper byte of an f16, which keeps its sign. That of IQ4_XS is subnormal, as in real files.
                BlockType::Iq4Xs => block[1] &= 0x81,
                _ => block[1] = block[1] & 0x83 | 0x10,
            }
        }
        Self { kind, bytes }
    }

    fn floats(&self) -> Tensor {
        let floats = with_aligned(self.bytes.len(), |aligned| {
            aligned.copy_from_slice(&self.bytes);
            self.kind.widen(aligned).unwrap()
        });
        Tensor::from_vec(floats, ((), INPUTS), &Device::Cpu).unwrap()
    }
}

/// A matrix in f32.
struct Floats<'a>(&'a Tensor);

impl Matrix for Floats<'_> {
    fn precision(&self) -> Precision {
        Precision::F32
    }

    fn shape(&self) -> (usize, usize) {
        self.0.dims2().unwrap()
    }

    fn read(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(bytemuck::cast_slice(&bits(&self.0.narrow(0, rows.start, rows.len())?)));
        Ok(())
    }
}

/// Matrices, one below the other.
struct Quantized<'a>(&'a [Part]);

impl Quantized<'_> {
    fn floats(&self) -> Tensor {
        Tensor::cat(&Vec::from_iter(self.0.iter().map(Part::floats)), 0).unwrap()
    }
}

impl Matrix for Quantized<'_> {
    fn precision(&self) -> Precision {
        Precision::F32
    }

    fn shape(&self) -> (usize, usize) {
        (
            self.0
                .iter()
                .map(|part| part.bytes.len() / part.kind.bytes() * part.kind.weights() / INPUTS)
                .sum(),
            INPUTS,
        )
    }

    fn read(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(bytemuck::cast_slice(&bits(&self.floats().narrow(
            0,
            rows.start,
            rows.len(),
        )?)));
        Ok(())
    }

    fn blocks(&self) -> Option<(BlockType, &dyn Blocks)> {
        Some((self.0[0].kind, self))
    }

    fn split_by_type(&self) -> Option<Vec<Box<dyn Matrix + '_>>> {
        Some(self.0.chunks(1).map(|part| Box::new(Quantized(part)) as _).collect())
    }
}

impl Blocks for Quantized<'_> {
    fn read_blocks(&self, rows: Range<usize>, bytes: &mut [u8]) -> Result<()> {
        let row_bytes = bytes.len() / rows.len();
        bytes.copy_from_slice(&self.0[0].bytes[rows.start * row_bytes..rows.end * row_bytes]);
        Ok(())
    }
}

/// Noise whose size changes every few inputs, so that each small scale differs from its neighbours.
fn weights(rows: usize, kind: BlockType) -> Part {
    let sizes = synthetic(rows, INPUTS / 16, 1, &Device::Cpu).unwrap().unsqueeze(2).unwrap();
    let values = synthetic(rows, INPUTS, 2, &Device::Cpu).unwrap().reshape((rows, (), 16)).unwrap();
    let weights = (values.broadcast_mul(&sizes).unwrap() / 32.0).unwrap();
    Part::quantize(&weights.reshape((rows, INPUTS)).unwrap(), kind)
        .unwrap_or_else(|| Part::coded(rows, kind, |place| (64.0 * (noise(place as u64) + 2.0)) as u8))
}

fn largest_difference(a: &Tensor, b: &Tensor) -> f32 {
    (a - b).unwrap().abs().unwrap().max_all().unwrap().to_scalar().unwrap()
}

fn product(x: &Tensor, weights: &Tensor) -> Tensor {
    x.matmul(&weights.t().unwrap()).unwrap()
}

#[test]
fn a_layer_of_every_tuned_block_type_holds_its_values_and_multiplies_them_in_any_batch() {
    let parts = TUNED.map(|kind| weights(139, kind));
    holds_and_multiplies(&parts, 256);
    // Activations have a scale for each block where the weights have one.
    holds_and_multiplies(&Vec::from_iter(parts.into_iter().filter(|part| part.kind.weights() == 32)), 32);
}

fn holds_and_multiplies(parts: &[Part], group: u64) {
    let (matrix, x) = (Quantized(parts), exact_in_bytes(259, INPUTS, group, &Device::Cpu).unwrap());
    let expected = matrix.floats();
    for cpu in levels(2) {
        let layer = cpu.load_linear(&matrix, None).unwrap();
        let held =
            cpu.lookup(&layer, &Tensor::arange(0, matrix.shape().0 as u32, &Device::Cpu).unwrap()).unwrap();
        assert!(largest_difference(&held, &expected) < 1e-7, "{}", cpu.level);
        let whole = cpu.linear(&x, &layer).unwrap();
        assert!(largest_difference(&whole, &product(&x, &expected)) < 1e-4, "{}", cpu.level);
        for rows in 1..9 {
            let few = |tensor: &Tensor| tensor.narrow(0, 9, rows).unwrap();
            assert!(
                bits(&cpu.linear(&few(&x), &layer).unwrap()) == bits(&few(&whole)),
                "{}, {rows} rows",
                cpu.level
            );
        }
    }
}

#[test]
fn tuned_block_types_keep_their_stored_size() {
    for kind in TUNED {
        let layout = crate::ops::cpu::weights::ggml::layout(kind).unwrap();
        assert_eq!((layout.inputs(), layout.bytes()), (kind.weights(), kind.bytes()));
    }
}

#[test]
fn other_block_types_are_held_to_eight_bits() {
    let parts = [BlockType::Q2K, BlockType::Q3K].map(|kind| weights(5, kind));
    let (matrix, cpu) = (Quantized(&parts), levels(1).next().unwrap());
    let held = cpu
        .lookup(&cpu.load_linear(&matrix, None).unwrap(), &Tensor::arange(0u32, 10, &Device::Cpu).unwrap())
        .unwrap();
    assert!(largest_difference(&held, &matrix.floats()) < 0.15 / 254.0);
}

#[test]
fn the_highest_codes_times_the_largest_inputs_do_not_saturate() {
    // All but the first of each sixteen weights are at one end of the range or the other.
    let ends =
        Tensor::from_iter((0..INPUTS).map(|input| if input % 16 == 0 { -1f32 } else { 1.0 }), &Device::Cpu);
    let ends = ends.unwrap().unsqueeze(0).unwrap();
    let ends = Tensor::cat(&[ends.neg().unwrap(), ends], 0).unwrap();
    let parts = TUNED.map(|kind| {
        // The highest of MXFP4's levels is number 7, and of the others number 15.
        let highest = if kind == BlockType::Mxfp4 { 0x77 } else { 0xFF };
        Part::quantize(&ends, kind).unwrap_or_else(|| Part::coded(2, kind, |_| highest))
    });
    let pairs = [[1f32, 1.0], [-1.0, -1.0], [1.0, 0.0], [0.0, -1.0], [1.0, -1.0]];
    let x = Tensor::new(&pairs, &Device::Cpu).unwrap().repeat((1, INPUTS / 2)).unwrap();
    let matrix = Quantized(&parts);
    for cpu in levels(1) {
        let actual = cpu.linear(&x, &cpu.load_linear(&matrix, None).unwrap()).unwrap();
        // Each input's rounding to a byte may be off by half of its scale.
        assert!(
            largest_difference(&actual, &product(&x, &matrix.floats())) < INPUTS as f32 / 127.0,
            "{}",
            cpu.level
        );
    }
}

#[test]
fn a_large_input_costs_precision_only_in_its_own_block_and_a_nan_comes_through() {
    let parts = [weights(16, BlockType::Q8_0)];
    let (matrix, noise) = (Quantized(&parts), synthetic(1, INPUTS, 0, &Device::Cpu).unwrap());
    let with_first = |first: f32| {
        let mut values = noise.flatten_all().unwrap().to_vec1::<f32>().unwrap();
        values[..32].fill(0.0);
        values[0] = first;
        Tensor::from_vec(values, (1, INPUTS), &Device::Cpu).unwrap()
    };
    for cpu in levels(1) {
        let layer = cpu.load_linear(&matrix, None).unwrap();
        for x in [with_first(0.0), with_first(3000.0)] {
            assert!(
                largest_difference(&cpu.linear(&x, &layer).unwrap(), &product(&x, &matrix.floats())) < 0.03
            );
        }
        let outputs = bits(&cpu.linear(&with_first(f32::NAN), &layer).unwrap());
        assert!(outputs.into_iter().all(|output| f32::from_bits(output).is_nan()));
    }
}

#[test]
fn four_bits_hold_blocks_that_are_lopsided_constant_tiny_or_zero() {
    let noise = synthetic(1, INPUTS, 0, &Device::Cpu).unwrap();
    let shapes =
        [(1.0, 0.0), (1.0, 1.5), (1.0, -1.5), (1.0, 5.0), (1.0, -5.0), (0.0, 3.0), (1e-6, 0.0), (0.0, 0.0)];
    for ((size, shift), width) in shapes.into_iter().flat_map(|shape| [(shape, INPUTS), (shape, INPUTS - 32)])
    {
        let weights = noise.narrow(1, 0, width).unwrap().affine(size, shift).unwrap();
        let range = (shift + 2.0 * size).max(0.0) - (shift - 2.0 * size).min(0.0);
        for held in in_four_bits(&weights) {
            let error = f64::from(largest_difference(&held, &weights));
            // The distance between two codes, or else the smallest that a scale can express.
            assert!(error <= (range / 15.0).max(range.min(1e-4)), "{size} {shift} {width}: {error}");
        }
    }
}

/// What each level holds of one row of weights.
fn in_four_bits(row: &Tensor) -> impl Iterator<Item = Tensor> {
    levels(1).map(|cpu| {
        let layer = cpu.load_linear(&Floats(row), Some(Quantization::Q4)).unwrap();
        cpu.lookup(&layer, &Tensor::new(&[0u32], &Device::Cpu).unwrap()).unwrap()
    })
}

#[test]
fn four_bits_keep_the_blocks_beside_one_with_an_outlier() {
    for outlier in [12.0, -12.0, 3.4, -3.4] {
        let weights = (0..256).map(|input| if input == 0 { outlier } else { 0.02 * noise(input) });
        let weights = Tensor::from_iter(weights, &Device::Cpu).unwrap().unsqueeze(0).unwrap();
        let others = |row: &Tensor| row.narrow(1, 32, 224).unwrap();
        for held in in_four_bits(&weights) {
            // Their codes are at most two of the smallest scales apart, which is 1/63 of the outlier's.
            let error = largest_difference(&others(&held), &others(&weights));
            assert!(error < 1.2 * outlier.abs() / 15.0 / 63.0, "{outlier}: {error}");
        }
    }
}

#[test]
fn a_large_input_costs_the_other_stretches_of_its_super_block_little_precision() {
    let parts = [BlockType::Q4K, BlockType::Q6K, BlockType::Iq4Xs].map(|kind| weights(64, kind));
    let matrix = Quantized(&parts);
    for cpu in levels(1) {
        let layer = cpu.load_linear(&matrix, None).unwrap();
        let squared_error = |every: u64| {
            let x = (0..INPUTS as u64).map(|input| if input % every == 0 { 60.0 } else { noise(input) });
            let x = Tensor::from_iter(x, &Device::Cpu).unwrap().unsqueeze(0).unwrap();
            let errors = (cpu.linear(&x, &layer).unwrap() - product(&x, &matrix.floats())).unwrap();
            errors.sqr().unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap()
        };
        assert!(squared_error(256) < 0.5 * squared_error(64), "{}", cpu.level);
    }
}

#[test]
fn a_grouped_product_has_the_bits_of_each_matrix_on_its_own_rows() {
    use BlockType::*;
    let parts = [[Q4K, Q6K], [Q8_0, Q4K], [Q5K, Q5K]].map(|kinds| kinds.map(|kind| weights(35, kind)));
    let x = synthetic(9, INPUTS, 0, &Device::Cpu).unwrap();
    let rows: [&[usize]; 4] = [&[8], &[0, 3, 3, 4, 5, 7, 8], &[2, 1], &[6, 0, 1]];
    for cpu in levels(3) {
        let mut layers =
            Vec::from_iter(parts.iter().map(|parts| cpu.load_linear(&Quantized(parts), None).unwrap()));
        let floats = Synthetic { precision: Precision::F32, rows: 70, columns: INPUTS };
        layers.push(cpu.load_linear(&floats, None).unwrap());
        let matrices = Vec::from_iter(layers.iter().zip(rows.map(<[_]>::len)));
        let grouped = cpu.grouped_linear(&x, Some(&rows.concat()), &matrices).unwrap().unwrap();
        let alone = |layer, &row| bits(&cpu.linear(&x.narrow(0, row, 1).unwrap(), layer).unwrap());
        let singly = layers
            .iter()
            .zip(rows)
            .flat_map(|(layer, rows)| rows.iter().flat_map(move |row| alone(layer, row)));
        assert!(singly.eq(bits(&grouped)), "{}", cpu.level);
    }
}

#[test]
fn a_nan_comes_through_super_blocks() {
    let parts = [BlockType::Q4K, BlockType::Q6K].map(|kind| weights(16, kind));
    let x =
        Tensor::from_iter((0..INPUTS).map(|input| if input == 300 { f32::NAN } else { 1.0 }), &Device::Cpu);
    let x = x.unwrap().unsqueeze(0).unwrap();
    for cpu in levels(1) {
        let outputs = bits(&cpu.linear(&x, &cpu.load_linear(&Quantized(&parts), None).unwrap()).unwrap());
        assert!(outputs.into_iter().all(|output| f32::from_bits(output).is_nan()), "{}", cpu.level);
    }
}

#[test]
fn a_weight_that_is_not_finite_spoils_its_own_output_however_it_is_quantized() {
    let cases = [(Quantization::Q8, INPUTS), (Quantization::Q4, INPUTS), (Quantization::Q4, INPUTS - 32)];
    for (quantization, width) in cases {
        // The first, a middle and the last input of a block.
        let broken = [(1, 0, f32::NAN), (5, 301, f32::NAN), (18, 63, f32::NAN), (19, 7, f32::NEG_INFINITY)];
        let mut weights = synthetic(21, width, 0, &Device::Cpu).unwrap().to_vec2::<f32>().unwrap();
        broken.iter().for_each(|&(output, input, weight)| weights[output][input] = weight);
        let weights = Tensor::new(weights, &Device::Cpu).unwrap();
        for cpu in levels(1) {
            let layer = cpu.load_linear(&Floats(&weights), Some(quantization)).unwrap();
            let outputs = bits(&cpu.linear(&synthetic(1, width, 1, &Device::Cpu).unwrap(), &layer).unwrap());
            let spoiled = (0..outputs.len()).filter(|&output| f32::from_bits(outputs[output]).is_nan());
            assert_eq!(Vec::from_iter(spoiled), [1, 5, 18, 19], "{quantization:?}, {width}, {}", cpu.level);
        }
    }
}

#[test]
fn a_quantized_product_has_the_same_bits_on_every_level() {
    let parts = TUNED.map(|kind| weights(70, kind));
    let x = synthetic(7, INPUTS, 0, &Device::Cpu).unwrap();
    let products = levels(1)
        .map(|cpu| bits(&cpu.linear(&x, &cpu.load_linear(&Quantized(&parts), None).unwrap()).unwrap()));
    assert!(Vec::from_iter(products).windows(2).all(|pair| pair[0] == pair[1]));
}
