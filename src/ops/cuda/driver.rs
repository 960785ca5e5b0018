//! The runtime of a real GPU.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use candle_core::cuda::CudaError;
use candle_core::cuda::cudarc::cublas;
use candle_core::cuda::cudarc::driver::{CudaContext, CudaFunction, CudaStream, DevicePtr, result, sys};
use candle_core::cuda::cudarc::nvrtc::{CompileOptions, Ptx, compile_ptx_with_opts};
use candle_core::{DType, Device, Shape, Storage, Tensor};
use half::bf16;

use super::runtime::{KERNELS, Launch, Runtime, SOURCE, product_sizes};

/// The first GPUs that multiply bf16.
const LEAST_CAPABILITY: (i32, i32) = (8, 0);
/// The first that can start a kernel before the one before it ends. See `await_inputs` in `ptx.cu`.
const OVERLAPS_LAUNCHES: (i32, i32) = (9, 0);
const OLD_DRIVER: &str = "the NVIDIA driver is older than this build's CUDA toolkit; update the driver, or build with an older toolkit";

pub struct Driver {
    device: Device,
    stream: Arc<CudaStream>,
    functions: HashMap<&'static str, CudaFunction>,
    overlaps_launches: bool,
    multiprocessors: usize,
}

/// Needs the CUDA libraries, but no GPU. The driver finishes the code for the GPU at hand.
fn compile(overlaps_launches: bool) -> Result<Ptx> {
    let options = CompileOptions {
        arch: Some(if overlaps_launches { "compute_90" } else { "compute_80" }),
        options: vec!["--std=c++17".into()],
        ..Default::default()
    };
    compile_ptx_with_opts([include_str!("ptx.cu"), SOURCE].concat(), options)
        .map_err(|error| anyhow!("the CUDA kernels do not compile: {error}"))
}

/// The driver's code for one of candle's errors.
fn code_of(error: &candle_core::Error) -> Option<sys::CUresult> {
    match error {
        candle_core::Error::WithBacktrace { inner, .. } => code_of(inner),
        candle_core::Error::Cuda(error) => match error.downcast_ref()? {
            CudaError::Cuda(cuda) | CudaError::Load { cuda, .. } => Some(cuda.0),
            _ => None,
        },
        _ => None,
    }
}

/// What to do when candle's kernels fail with this code, on a GPU of this capability.
fn advice(code: Option<sys::CUresult>, (major, minor): (i32, i32)) -> String {
    use sys::CUresult::{
        CUDA_ERROR_INVALID_PTX, CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    };
    match code {
        Some(CUDA_ERROR_UNSUPPORTED_PTX_VERSION) => OLD_DRIVER.to_owned(),
        Some(CUDA_ERROR_INVALID_PTX | CUDA_ERROR_NO_BINARY_FOR_GPU) => {
            format!("this build is not for this GPU; build with CUDA_COMPUTE_CAP={major}{minor}")
        }
        _ => "the GPU cannot run a kernel".to_owned(),
    }
}

/// cuBLAS does not start on the driver of an earlier major release, and its error does not say why.
fn driver_is_a_release_behind() -> bool {
    let mut version = 0;
    // SAFETY: it writes one integer.
    let code = unsafe { sys::cuDriverGetVersion(&raw mut version) };
    code == sys::CUresult::CUDA_SUCCESS && version.cast_unsigned() / 1000 < sys::CUDA_VERSION / 1000
}

impl Driver {
    pub fn open(ordinal: usize) -> Result<Self> {
        // The error's own text comes from the driver, which may be the very thing that fails.
        let count = CudaContext::device_count().map_err(|error| anyhow!("no GPU answers ({:?})", error.0))?;
        ensure!(ordinal < count as usize, "there is no cuda:{ordinal} among this machine's {count} GPUs");
        // The default stream is each thread's own, and a model loads on one thread and runs on another.
        let device = Device::new_cuda_with_stream(ordinal).with_context(|| {
            if driver_is_a_release_behind() { OLD_DRIVER } else { "the GPU does not open" }
        })?;
        let stream = device.as_cuda_device()?.cuda_stream();
        let context = stream.context();
        let capability = context.compute_capability()?;
        ensure!(
            capability >= LEAST_CAPABILITY,
            "{} has no bf16, which needs compute capability 8.0",
            context.name()?
        );
        // SAFETY: all work goes to one stream, so it is in order without events.
        unsafe { context.disable_event_tracking() };
        if context.has_async_alloc() {
            // Freed activations would otherwise go back to the system at every download.
            let mut kept_bytes = u64::MAX;
            let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
            // SAFETY: the device is open, and this attribute is a `u64`.
            unsafe {
                let pool = result::device::get_default_mem_pool(context.cu_device())?;
                result::mem_pool::set_attribute(pool, attribute, (&raw mut kept_bytes).cast())?;
            }
        }
        // candle loads its own kernels at their first use, and they are built for one kind of GPU.
        if let Err(error) = Tensor::new(&[1f32], &device)?.sqr() {
            let advice = advice(code_of(&error), capability);
            return Err(error).context(advice);
        }
        let overlaps_launches = capability >= OVERLAPS_LAUNCHES;
        let module = context.load_module(compile(overlaps_launches)?).map_err(|error| {
            anyhow!(error).context(match error.0 {
                sys::CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
                    "the NVIDIA driver is older than the NVRTC library; update the driver"
                }
                _ => "the CUDA kernels do not load",
            })
        })?;
        let functions =
            KERNELS.into_iter().map(|name| Ok((name, module.load_function(name)?))).collect::<Result<_>>()?;
        let multiprocessors = context
            .attribute(sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
            .try_into()?;
        Ok(Self { device, stream, functions, overlaps_launches, multiprocessors })
    }

    pub fn name(&self) -> Result<String> {
        Ok(self.stream.context().name()?)
    }

    /// The free and the total bytes.
    pub fn memory(&self) -> Result<(u64, u64)> {
        let (free, total) = self.stream.context().mem_get_info()?;
        Ok((free as u64, total as u64))
    }

    /// Bytes a second, from the memory's clock and width.
    pub fn bandwidth(&self) -> Result<f64> {
        use sys::CUdevice_attribute::{
            CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
        };
        let kilohertz = self.stream.context().attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?;
        let bits = self.stream.context().attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?;
        Ok(2.0 * 1e3 * f64::from(kilohertz) * f64::from(bits) / 8.0)
    }

    fn address(&self, tensor: &Tensor) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let Storage::Cuda(storage) = &*storage else { bail!("a tensor is not on the GPU") };
        let start = match tensor.dtype() {
            DType::F32 => storage.as_cuda_slice::<f32>()?.device_ptr(&self.stream).0,
            DType::BF16 => storage.as_cuda_slice::<bf16>()?.device_ptr(&self.stream).0,
            _ => storage.as_cuda_slice::<u32>()?.device_ptr(&self.stream).0,
        };
        Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }
}

impl Runtime for Driver {
    fn device(&self) -> &Device {
        &self.device
    }

    fn multiprocessors(&self) -> usize {
        self.multiprocessors
    }

    fn allocate(&self, shape: Shape, dtype: DType) -> Result<Tensor> {
        // SAFETY: the memory is the GPU's, where reading any bits is harmless.
        Ok(unsafe { Tensor::empty(shape, dtype, &self.device) }?)
    }

    /// Straight into `out`. candle would copy all of a view's storage, and into a new vector.
    fn download(&self, tensor: &Tensor, out: &mut [u8]) -> Result<()> {
        ensure!(tensor.is_contiguous() && tensor.elem_count() * tensor.dtype().size_in_bytes() == out.len());
        self.stream.context().bind_to_thread()?;
        // SAFETY: the sizes are equal, and the copy is over before `out` is given back.
        unsafe { result::memcpy_dtoh_async(out, self.address(tensor)?, self.stream.cu_stream()) }?;
        Ok(self.stream.synchronize()?)
    }

    /// On candle's handle, but not by its `matmul`, which would round the sums to bf16. Some models'
    /// logits are near 100, where bf16 numbers lie a half apart.
    fn multiply(&self, x: &Tensor, weights: &Tensor, out: &Tensor) -> Result<()> {
        use cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        use cublas::sys::cudaDataType_t::{CUDA_R_16BF, CUDA_R_32F};
        let (handle, one, zero) = (self.device.as_cuda_device()?.cublas_handle(), 1f32, 0f32);
        self.stream.context().bind_to_thread()?;
        let [rows, inputs, outputs] = product_sizes(x, weights, out)?.map(i32::try_from);
        // SAFETY: the sizes are those of the tensors. cuBLAS reads a matrix by columns, so it sees each one
        // transposed, and is asked for the weights times the transposed `x`.
        unsafe {
            cublas::result::gemm_ex(
                *handle.handle(),
                CUBLAS_OP_T,
                CUBLAS_OP_N,
                outputs?,
                rows?,
                inputs?,
                (&raw const one).cast(),
                self.address(weights)? as _,
                CUDA_R_16BF,
                inputs?,
                self.address(x)? as _,
                CUDA_R_16BF,
                inputs?,
                (&raw const zero).cast(),
                self.address(out)? as _,
                CUDA_R_32F,
                outputs?,
                cublas::sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublas::sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )?;
        }
        Ok(())
    }

    unsafe fn launch(&self, launch: Launch) -> Result<()> {
        let encoded = launch.arguments.iter().map(|argument| argument.encode(|tensor| self.address(tensor)));
        let mut encoded = encoded.collect::<Result<Vec<_>>>()?;
        let mut arguments =
            Vec::from_iter(encoded.iter_mut().map(|(argument, _)| (&raw mut *argument).cast()));
        let mut overlap = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            value: sys::CUlaunchAttributeValue { programmaticStreamSerializationAllowed: 1 },
        };
        let [x, y, z] = launch.grid;
        let config = sys::CUlaunchConfig {
            gridDimX: x.try_into()?,
            gridDimY: y.try_into()?,
            gridDimZ: z.try_into()?,
            blockDimX: launch.threads.try_into()?,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            hStream: self.stream.cu_stream(),
            attrs: &raw mut overlap,
            numAttrs: self.overlaps_launches.into(),
        };
        let function = self.functions[launch.kernel].cu_function();
        self.stream.context().bind_to_thread()?;
        // SAFETY: the caller's promise. Memory is freed in the stream's order, so after the kernel, and a kernel that
        // starts early waits before it touches any that the ones before it use.
        unsafe {
            sys::cuLaunchKernelEx(&raw const config, function, arguments.as_mut_ptr(), std::ptr::null_mut())
        }
        .result()
        .with_context(|| format!("cannot launch {}", launch.kernel))
    }
}

#[cfg(test)]
mod tests {
    use candle_core::cuda::cudarc::driver::DriverError;

    use super::*;

    #[test]
    fn only_a_build_for_another_gpu_is_told_to_change_its_capability() {
        use sys::CUresult::*;
        for (code, expected) in [
            (CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "update the driver"),
            (CUDA_ERROR_INVALID_PTX, "CUDA_COMPUTE_CAP=86"),
            (CUDA_ERROR_NO_BINARY_FOR_GPU, "CUDA_COMPUTE_CAP=86"),
            (CUDA_ERROR_OUT_OF_MEMORY, "cannot run a kernel"),
        ] {
            let error = || candle_core::Error::from(CudaError::Cuda(DriverError(code)));
            let backtrace = Box::new(std::backtrace::Backtrace::disabled());
            for error in [error(), candle_core::Error::WithBacktrace { inner: Box::new(error()), backtrace }]
            {
                let advice = advice(code_of(&error), (8, 6));
                assert!(advice.contains(expected), "{code:?}: {advice}");
                assert_eq!(advice.contains("COMPUTE_CAP"), expected.contains("COMPUTE_CAP"), "{code:?}");
            }
        }
    }

    #[test]
    fn nvidias_compiler_makes_every_kernel_with_no_array_in_local_memory() {
        for overlaps_launches in [false, true] {
            let code = compile(overlaps_launches).unwrap().to_src();
            for kernel in KERNELS {
                assert!(code.contains(&format!(".entry {kernel}(")), "{kernel}");
            }
            assert!(!code.contains("__local_depot"));
            // One that did not wait would read its inputs before they are written.
            for kernel in code.split(".entry ").skip(1) {
                assert_eq!(kernel.contains("griddepcontrol.wait"), overlaps_launches, "{kernel:.20}");
                // Only weights may come through the cache for constants, whose loads can move above the wait.
                let is_early = |line: &str| line.contains("ld.global.nc") && !line.contains("no_allocate");
                assert!(!kernel.lines().any(is_early), "{kernel:.20}");
            }
        }
    }
}
