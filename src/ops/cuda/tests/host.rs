//! A runtime that compiles the kernels' own source for the host, and runs it on tensors in main memory.

use std::ffi::{CStr, c_char};
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use anyhow::{Result, bail, ensure};
use candle_core::{DType, Device, Shape, Tensor};
use half::bf16;
use libloading::Library;

use crate::ops::cuda::Cuda;
use crate::ops::cuda::runtime::{Argument, Encoded, KERNELS, Launch, Runtime, SOURCE, product_sizes};

/// Words on either side of each tensor. They are NaN in f32 and in bf16, and no kernel may change them.
const MARGIN: [u32; 256] = [u32::MAX; 256];

/// The emulation keeps its state in statics, so one launch runs at a time.
static LIBRARY: LazyLock<Mutex<Library>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let (source, library) = (folder.path().join("kernels.cpp"), folder.path().join("kernels.so"));
    let kernels = format!("{SOURCE}\n{}", KERNELS.map(|name| format!("EXPORT({name})\n")).concat());
    std::fs::write(&source, include_str!("host.cpp").replace("// KERNELS", &kernels)).unwrap();
    let mut compiler = Command::new(std::env::var_os("CXX").unwrap_or("c++".into()));
    compiler.args(["-std=c++17", "-O1", "-shared", "-fPIC", "-o"]).args([&library, &source]);
    let output = compiler.output().expect("these tests need a C++ compiler, as c++ or in CXX");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    // SAFETY: it is the library that was just built.
    Mutex::new(unsafe { Library::new(&library) }.unwrap())
});

#[repr(C)]
struct Grid([u32; 3]);

type Entry = unsafe extern "C" fn(Grid, u32, *const *const Encoded, *const usize, usize) -> *const c_char;

#[derive(Default)]
pub struct Host {
    /// The name of each kernel that was launched, "cuBLAS" for each of its products, and "upload" or "download" for each transfer.
    pub log: Arc<Mutex<Vec<String>>>,
    /// A kernel that does nothing, as a broken one might.
    pub skipped: Option<&'static str>,
}

impl Cuda<Host> {
    /// Takes any run of over three rows for a long one.
    pub fn with_early_long_runs(runtime: Host) -> Self {
        Self { runtime, long_rows: 4 }
    }

    /// A tiny model's prompts are short runs in the first, and long ones in the second.
    pub fn both_ways() -> [(&'static str, Self); 2] {
        [("short", Self::new(Host::default())), ("long", Self::with_early_long_runs(Host::default()))]
    }
}

fn to_bytes(tensor: &Tensor) -> Result<Vec<u8>> {
    let flat = tensor.flatten_all()?;
    Ok(match tensor.dtype() {
        DType::F32 => bytemuck::cast_slice(&flat.to_vec1::<f32>()?).to_vec(),
        DType::BF16 => bytemuck::cast_slice(&flat.to_vec1::<bf16>()?).to_vec(),
        _ => bytemuck::cast_slice(&flat.to_vec1::<u32>()?).to_vec(),
    })
}

/// Writes to the tensor's own storage, as a kernel would, though the tensor may be a view.
fn overwrite(tensor: &Tensor, bytes: &[u8]) -> Result<()> {
    Ok(tensor.slice_set(
        &Tensor::from_raw_buffer(bytes, tensor.dtype(), tensor.dims(), &Device::Cpu)?,
        0,
        0,
    )?)
}

impl Runtime for Host {
    fn device(&self) -> &Device {
        &Device::Cpu
    }

    /// So few that a block of a linear layer takes several panels.
    fn multiprocessors(&self) -> usize {
        1
    }

    fn allocate(&self, shape: Shape, dtype: DType) -> Result<Tensor> {
        let bytes = vec![0xFF; shape.elem_count() * dtype.size_in_bytes()];
        Ok(Tensor::from_raw_buffer(&bytes, dtype, shape.dims(), &Device::Cpu)?)
    }

    fn upload(&self, words: &[u32]) -> Result<Tensor> {
        self.log.lock().unwrap().push("upload".to_owned());
        Ok(Tensor::new(words, &Device::Cpu)?)
    }

    fn download(&self, tensor: &Tensor, out: &mut [u8]) -> Result<()> {
        self.log.lock().unwrap().push("download".to_owned());
        out.copy_from_slice(&to_bytes(tensor)?);
        Ok(())
    }

    fn multiply(&self, x: &Tensor, weights: &Tensor, out: &Tensor) -> Result<()> {
        product_sizes(x, weights, out)?;
        self.log.lock().unwrap().push("cuBLAS".to_owned());
        Ok(out.slice_set(&x.to_dtype(DType::F32)?.matmul(&weights.to_dtype(DType::F32)?.t()?)?, 0, 0)?)
    }

    unsafe fn launch(&self, launch: Launch) -> Result<()> {
        if self.skipped == Some(launch.kernel) {
            return Ok(());
        }
        let margin: &[u8] = bytemuck::cast_slice(&MARGIN);
        let (mut copies, mut encoded) = (Vec::new(), Vec::new());
        for &argument in launch.arguments {
            encoded.push(argument.encode(|tensor| {
                let before = to_bytes(tensor)?;
                let mut copy: Vec<u32> = vec![u32::MAX; before.len().div_ceil(4) + 2 * MARGIN.len()];
                bytemuck::cast_slice_mut(&mut copy[MARGIN.len()..])[..before.len()].copy_from_slice(&before);
                let address = copy[MARGIN.len()..].as_mut_ptr().expose_provenance() as u64;
                copies.push((before, copy));
                Ok(address)
            })?);
        }
        let (arguments, sizes): (Vec<_>, Vec<_>) =
            encoded.iter().map(|(value, size)| (&raw const *value, *size)).unzip();
        self.log.lock().unwrap().push(launch.kernel.to_owned());
        let library = LIBRARY.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: `EXPORT` gives each entry this type, and the caller vouches for the arguments.
        unsafe {
            let entry = library.get::<Entry>(format!("launch_{}", launch.kernel).as_bytes())?;
            let grid = Grid(launch.grid.map(|size| size as u32));
            let error = entry(grid, launch.threads as u32, arguments.as_ptr(), sizes.as_ptr(), sizes.len());
            if !error.is_null() {
                bail!("{} fails: {:?}", launch.kernel, CStr::from_ptr(error));
            }
        }
        let tensors = launch.arguments.iter().filter_map(|argument| match argument {
            Argument::Tensor(tensor, _) => Some(tensor),
            _ => None,
        });
        for (tensor, (before, copy)) in tensors.zip(copies) {
            let (below, rest) = bytemuck::cast_slice::<_, u8>(&copy).split_at(margin.len());
            let (after, above) = rest.split_at(before.len());
            ensure!(
                below == margin && above.starts_with(margin),
                "{} writes outside a tensor",
                launch.kernel
            );
            if after != before {
                overwrite(tensor, after)?;
            }
        }
        Ok(())
    }
}
