//! Attention over part of a context, before it is divided by its total.

#[derive(Default)]
pub struct Partial {
    /// For each line, the sum of its weighted values.
    pub sums: Vec<f32>,
    pub softmaxes: Vec<Softmax>,
}

#[derive(Clone, Copy)]
pub struct Softmax {
    pub highest: f32,
    pub total: f32,
}

impl Partial {
    pub fn reset(&mut self, lines: usize, width: usize) {
        self.sums.clear();
        self.sums.resize(lines * width, 0.0);
        self.softmaxes.clear();
        self.softmaxes.resize(lines, Softmax { highest: f32::MIN, total: 0.0 });
    }

    pub fn lines(&mut self) -> impl Iterator<Item = (&mut [f32], &mut Softmax)> {
        let width = self.sums.len() / self.softmaxes.len();
        self.sums.chunks_exact_mut(width).zip(&mut self.softmaxes)
    }

    /// A part of which a line sees nothing leaves no trace in it, since alone it would not be there.
    pub fn join(&mut self, later: &Self) {
        let others = later.sums.chunks_exact(later.sums.len() / later.softmaxes.len()).zip(&later.softmaxes);
        for ((sums, softmax), (other_sums, other)) in self.lines().zip(others) {
            if softmax.total == 0.0 {
                sums.copy_from_slice(other_sums);
                *softmax = *other;
            } else if other.total != 0.0 {
                let highest = softmax.highest.max(other.highest);
                let (factor, other_factor) =
                    ((softmax.highest - highest).exp(), (other.highest - highest).exp());
                sums.iter_mut()
                    .zip(other_sums)
                    .for_each(|(sum, other)| *sum = *sum * factor + other * other_factor);
                *softmax = Softmax { highest, total: softmax.total * factor + other.total * other_factor };
            }
        }
    }
}
