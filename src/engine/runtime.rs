//! Finds and installs the ONNX Runtime library, which comes inside its makers' Python wheels.

use std::ffi::{CStr, OsStr};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, fs, io};

use super::EngineError;
use crate::dicom::Sha256;

pub const LIBRARY_VARIABLE: &str = "ORT_DYLIB_PATH";
/// In the order of their dependencies.
const CUDA_LIBRARIES: [&str; 7] =
    ["libcudart", "libcublasLt", "libcublas", "libnvrtc", "libcurand", "libcufft", "libcudnn"];

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("this user has no data folder: set HOME or XDG_DATA_HOME")]
    NoDataFolder,
    #[error("cannot run {}: {cause}. Install Python 3 with pip, or name it with --python", python.display())]
    NoPython { python: PathBuf, cause: io::Error },
    #[error("pip could not get {package} ({status}); what was installed before is unchanged")]
    Pip { package: String, status: ExitStatus },
    #[error("{package} holds no ONNX Runtime library for this platform")]
    NoLibrary { package: String },
    #[error(transparent)]
    Unusable(#[from] EngineError),
    #[error("cannot write to {}: {cause}", folder.display())]
    Io { folder: PathBuf, cause: io::Error },
}

/// The library that `ORT_DYLIB_PATH` names, else the installed one.
pub fn find() -> Option<PathBuf> {
    match env::var_os(LIBRARY_VARIABLE).filter(|named| !named.is_empty()) {
        Some(named) => std::path::absolute(named).ok(),
        None => library_in(&install_folder()?),
    }
}

/// Replaces the installed runtime once the new one is known to load. Returns its library.
pub fn install(python: &Path, gpu: bool) -> Result<PathBuf, InstallError> {
    let folder = install_folder().ok_or(InstallError::NoDataFolder)?;
    let parent = folder.parent().ok_or(InstallError::NoDataFolder)?;
    let unwritable = |cause| InstallError::Io { folder: parent.into(), cause };
    fs::create_dir_all(parent).map_err(unwritable)?;
    let staging = tempfile::tempdir_in(parent).map_err(unwritable)?;
    let (new, old) = (staging.path().join("new"), staging.path().join("old"));

    let name = if gpu { "onnxruntime-gpu[cuda,cudnn]" } else { "onnxruntime" };
    let package = format!("{name}>=1.{},<2", ort::MINOR_VERSION);
    let status = Command::new(python)
        .args(["-I", "-m", "pip", "install", "--only-binary=:all:", "--no-compile"])
        .args(["--no-warn-conflicts", "--disable-pip-version-check"])
        // Of a wheel's dependencies only NVIDIA's libraries are of use.
        .args((!gpu).then_some("--no-deps"))
        .arg("--target")
        .args([new.as_os_str(), package.as_ref()])
        .env("PIP_ROOT_USER_ACTION", "ignore")
        .status()
        .map_err(|cause| InstallError::NoPython { python: python.into(), cause })?;
    if !status.success() {
        return Err(InstallError::Pip { package, status });
    }
    let library = library_in(&new).ok_or(InstallError::NoLibrary { package })?;
    version_of(&library)?;

    if folder.exists() {
        fs::rename(&folder, old).map_err(unwritable)?;
    }
    fs::rename(&new, &folder).map_err(unwritable)?;
    Ok(folder.join(library.strip_prefix(&new).unwrap_or(&library)))
}

/// The version that the library itself reports.
pub fn version_of(library: &Path) -> Result<String, EngineError> {
    type ApiBase = unsafe extern "C" fn() -> *const ort::sys::OrtApiBase;
    let unusable = |error: libloading::Error| {
        let cause =
            std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
        EngineError::Library { path: library.into(), cause }
    };
    // SAFETY: the user named this file as ONNX Runtime, whose C API has these signatures and
    // returns static data. It is never unloaded, since it may have started threads.
    unsafe {
        let loaded = Box::leak(Box::new(libloading::Library::new(library).map_err(unusable)?));
        let api_base = loaded.get::<ApiBase>(b"OrtGetApiBase").map_err(unusable)?;
        Ok(CStr::from_ptr(((*api_base()).GetVersionString)()).to_string_lossy().into_owned())
    }
}

pub fn has_nvidia_driver() -> bool {
    ["/proc/driver/nvidia", "/dev/nvidiactl"].iter().any(|path| Path::new(path).exists())
}

/// The GPUs that the driver shows this process, which `CUDA_VISIBLE_DEVICES` can narrow.
pub(super) fn gpu_count() -> i32 {
    type Init = unsafe extern "C" fn(flags: u32) -> i32;
    type GetCount = unsafe extern "C" fn(count: *mut i32) -> i32;
    // SAFETY: these are the signatures in NVIDIA's cuda.h. The driver is never unloaded.
    let ask = || unsafe {
        let driver = Box::leak(Box::new(libloading::Library::new("libcuda.so.1").ok()?));
        let (init, get_count) = (
            driver.get::<Init>(b"cuInit").ok()?,
            driver.get::<GetCount>(b"cuDeviceGetCount").ok()?,
        );
        let mut count = 0;
        (init(0) == 0 && get_count(&mut count) == 0).then_some(count)
    };
    ask().unwrap_or(0)
}

/// A folder for the engines that TensorRT builds from these weights, if one can be made. It names
/// its files after the graph alone, so other weights must not share the folder.
pub(super) fn tensor_rt_cache(weights: Sha256) -> Option<PathBuf> {
    let runtime = version_of(&find()?).ok()?;
    let folder = dirs::cache_dir()?.join("fimbria/tensorrt").join(format!("{runtime}-{weights}"));
    fs::create_dir_all(&folder).ok().map(|()| folder)
}

/// Loads the CUDA libraries that pip put beside the wheel, where the linker does not look.
/// If there are none, ONNX Runtime takes the system's or says which one it lacks.
pub(super) fn preload_cuda_beside(library: &Path) {
    let Some(packages) = library.ancestors().nth(3) else { return };
    let files: Vec<PathBuf> = entries(&packages.join("nvidia"))
        .flat_map(|package| entries(&package.join("lib")))
        .collect();
    for name in CUDA_LIBRARIES {
        for file in files.iter().filter(|file| is_library(file, name)) {
            // SAFETY: these are the libraries that ONNX Runtime is about to load by name.
            std::mem::forget(unsafe { libloading::Library::new(file) });
        }
    }
}

fn install_folder() -> Option<PathBuf> {
    Some(dirs::data_local_dir()?.join("fimbria").join("runtime"))
}

fn library_in(packages: &Path) -> Option<PathBuf> {
    entries(&packages.join("onnxruntime").join("capi"))
        .find(|file| is_library(file, "libonnxruntime"))
}

/// Whether `file` is `name` followed by a version or an extension.
fn is_library(file: &Path, name: &str) -> bool {
    file.file_prefix() == Some(OsStr::new(name)) && file.extension() != Some(OsStr::new("a"))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
