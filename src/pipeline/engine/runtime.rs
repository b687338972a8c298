//! Finds the libraries that are loaded at run time. They come inside their makers' Python wheels.

use std::ffi::{CStr, OsStr};
use std::path::{Path, PathBuf};
use std::{env, fs};

use fimbria_formats::dicom::Sha256;

use super::EngineError;

/// In the order of their dependencies.
const CUDA_LIBRARIES: [&str; 7] =
    ["libcudart", "libcublasLt", "libcublas", "libnvrtc", "libcurand", "libcufft", "libcudnn"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    OnnxRuntime,
    OpenSlide,
}

impl Library {
    /// It names a file to use in place of an installed one.
    pub fn variable(self) -> &'static str {
        match self {
            Self::OnnxRuntime => "ORT_DYLIB_PATH",
            Self::OpenSlide => "FIMBRIA_OPENSLIDE",
        }
    }

    /// The one that its variable names, else the user's, else the system's.
    pub fn find(self) -> Option<PathBuf> {
        match env::var_os(self.variable()).filter(|named| !named.is_empty()) {
            Some(named) => std::path::absolute(named).ok(),
            None => ([Owner::User, Owner::System].into_iter().flat_map(|it| it.folders(self)))
                .find_map(|folder| self.file_in(&folder)),
        }
    }

    /// Its file among unpacked wheels.
    pub(super) fn file_in(self, packages: &Path) -> Option<PathBuf> {
        let (folder, name) = match self {
            Self::OnnxRuntime => ("onnxruntime/capi", "libonnxruntime"),
            Self::OpenSlide => ("openslide_bin", "libopenslide"),
        };
        entries(&packages.join(folder)).find(|file| is_library(file, name))
    }
}

/// Whom an installed library serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    User,
    /// Every user, a service's too, none of whom can change it.
    System,
}

impl Owner {
    /// By the XDG Base Directory Specification. The first is the one to install into.
    pub(super) fn folders(self, library: Library) -> Vec<PathBuf> {
        let mut shared = Vec::from_iter(
            env::split_paths(&env::var_os("XDG_DATA_DIRS").unwrap_or_default())
                .filter(|folder| folder.is_absolute()),
        );
        let usual = PathBuf::from("/usr/local/share");
        // A desktop puts its own folders first, where a service would not look.
        if shared.is_empty() || shared.contains(&usual) {
            shared.insert(0, usual);
        }
        let bases = match self {
            Self::User => Vec::from_iter(dirs::data_local_dir()),
            Self::System => shared,
        };
        let name = match library {
            Library::OnnxRuntime => "runtime",
            Library::OpenSlide => "openslide",
        };
        bases.iter().map(|base| base.join("fimbria").join(name)).collect()
    }
}

/// ONNX Runtime.
pub fn find() -> Option<PathBuf> {
    Library::OnnxRuntime.find()
}

/// The linker's own words.
pub fn cause_of(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or(error.to_string(), ToString::to_string)
}

/// The version that the library itself reports.
pub fn version_of(library: &Path) -> Result<String, EngineError> {
    type ApiBase = unsafe extern "C" fn() -> *const ort::sys::OrtApiBase;
    let unusable = |error| EngineError::Library { path: library.into(), cause: cause_of(&error) };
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

/// Whether `file` is `name` followed by a version or an extension.
fn is_library(file: &Path, name: &str) -> bool {
    file.file_prefix() == Some(OsStr::new(name)) && file.extension() != Some(OsStr::new("a"))
}

pub(super) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
