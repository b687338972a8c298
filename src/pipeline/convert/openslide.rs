//! OpenSlide's C library, loaded at run time.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::ConvertError;
use crate::engine::runtime::{self, Library};

const INSTALL: &str = "fimbria runtime install --openslide";
/// The name under which a distribution installs version 4.
const SYSTEM_LIBRARY: &str = "libopenslide.so.1";
const FIRST_VERSION: u32 = 4;
/// Holds a row of a wide level's tiles, so that the next row of frames decodes none again.
const CACHE_BYTES: usize = 128 << 20;
/// Aperio's profiles, the largest in use, take 13 MB.
const MAX_PROFILE_BYTES: i64 = 64 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LibraryError {
    #[error("a scanner's own file needs OpenSlide, which is not installed: run `{INSTALL}`")]
    NotInstalled,
    #[error("cannot use {} as OpenSlide: {cause}. `{INSTALL}` gets one", path.display())]
    Unusable { path: PathBuf, cause: String },
}

type Raw = *mut c_void;

/// The functions of openslide.h, without their prefix.
pub struct OpenSlide {
    pub path: PathBuf,
    pub version: String,
    open: unsafe extern "C" fn(*const c_char) -> Raw,
    close: unsafe extern "C" fn(Raw),
    get_error: unsafe extern "C" fn(Raw) -> *const c_char,
    get_property_names: unsafe extern "C" fn(Raw) -> *const *const c_char,
    get_property_value: unsafe extern "C" fn(Raw, *const c_char) -> *const c_char,
    get_icc_profile_size: unsafe extern "C" fn(Raw) -> i64,
    read_icc_profile: unsafe extern "C" fn(Raw, *mut u8),
    read_region: unsafe extern "C" fn(Raw, *mut u32, i64, i64, i32, i64, i64),
    get_associated_image_dimensions: unsafe extern "C" fn(Raw, *const c_char, *mut i64, *mut i64),
    read_associated_image: unsafe extern "C" fn(Raw, *const c_char, *mut u32),
    cache_create: unsafe extern "C" fn(usize) -> Raw,
    set_cache: unsafe extern "C" fn(Raw, Raw),
    cache_release: unsafe extern "C" fn(Raw),
}

impl OpenSlide {
    /// The one that is named or installed, else the distribution's.
    pub fn find() -> Result<&'static Self, LibraryError> {
        static FOUND: OnceLock<Result<OpenSlide, LibraryError>> = OnceLock::new();
        let found = FOUND.get_or_init(|| match Library::OpenSlide.find() {
            Some(path) => Self::load(&path),
            None => Self::load(Path::new(SYSTEM_LIBRARY)).or(Err(LibraryError::NotInstalled)),
        });
        found.as_ref().map_err(Clone::clone)
    }

    pub fn load(path: &Path) -> Result<Self, LibraryError> {
        let unusable = |cause| LibraryError::Unusable { path: path.into(), cause };
        let unloadable = |error| unusable(runtime::cause_of(&error));
        // SAFETY: the user named or installed this file as OpenSlide, whose header has these
        // signatures. It is never unloaded, since it may have started threads.
        unsafe {
            let library = Box::leak(Box::new(libloading::Library::new(path).map_err(unloadable)?));
            macro_rules! function {
                ($name:literal) => {
                    *library.get(concat!("openslide_", $name).as_bytes()).map_err(unloadable)?
                };
            }
            let get_version: unsafe extern "C" fn() -> *const c_char = function!("get_version");
            let version = text(get_version()).unwrap_or_default();
            if version.split('.').next().and_then(|it| it.parse().ok()) < Some(FIRST_VERSION) {
                return Err(unusable(format!("it is version {version}, not {FIRST_VERSION}")));
            }
            Ok(Self {
                path: path.into(),
                version,
                open: function!("open"),
                close: function!("close"),
                get_error: function!("get_error"),
                get_property_names: function!("get_property_names"),
                get_property_value: function!("get_property_value"),
                get_icc_profile_size: function!("get_icc_profile_size"),
                read_icc_profile: function!("read_icc_profile"),
                read_region: function!("read_region"),
                get_associated_image_dimensions: function!("get_associated_image_dimensions"),
                read_associated_image: function!("read_associated_image"),
                cache_create: function!("cache_create"),
                set_cache: function!("set_cache"),
                cache_release: function!("cache_release"),
            })
        }
    }
}

/// # Safety
/// `pointer` is null, or a C string.
unsafe fn text(pointer: *const c_char) -> Option<String> {
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// An open file. After one error, on any thread, OpenSlide answers every read with blank pixels, so
/// each read here ends by asking for that error.
pub(super) struct Handle {
    library: &'static OpenSlide,
    raw: Raw,
}

// SAFETY: openslide.h says that every function but `close` may be called from several threads.
unsafe impl Sync for Handle {}

/// Pixels are 0xAARRGGBB, with the colours multiplied by alpha.
pub(super) type Argb = u32;

// SAFETY, throughout: `raw` is open until the drop, and each buffer has the size that is passed
// with it, or that the library has just stated.
impl Handle {
    pub fn open(path: &Path) -> Result<Self, ConvertError> {
        let library = OpenSlide::find()?;
        let name = CString::new(path.as_os_str().as_bytes());
        let name = name.map_err(|cause| ConvertError::Unreadable(cause.to_string()))?;
        let raw = unsafe { (library.open)(name.as_ptr()) };
        if raw.is_null() {
            return Err(ConvertError::NotRecognised);
        }
        let handle = Self { library, raw };
        handle.check().map_err(ConvertError::Unreadable)?;
        unsafe {
            let cache = (library.cache_create)(CACHE_BYTES);
            (library.set_cache)(raw, cache);
            (library.cache_release)(cache);
        }
        Ok(handle)
    }

    pub fn check(&self) -> Result<(), String> {
        unsafe { text((self.library.get_error)(self.raw)) }.map_or(Ok(()), Err)
    }

    pub fn properties(&self) -> BTreeMap<String, String> {
        unsafe {
            let names = (self.library.get_property_names)(self.raw);
            let names = (0..).map(|index| *names.add(index)).take_while(|name| !name.is_null());
            let value = |name| text((self.library.get_property_value)(self.raw, name));
            names.filter_map(|name| text(name).zip(value(name))).collect()
        }
    }

    pub fn icc_profile(&self) -> Result<Option<Vec<u8>>, String> {
        let size = unsafe { (self.library.get_icc_profile_size)(self.raw) };
        if size > MAX_PROFILE_BYTES {
            return Err(format!("its ICC profile takes {size} bytes"));
        }
        let profile = (size > 0).then(|| {
            let mut profile = vec![0; size as usize];
            unsafe { (self.library.read_icc_profile)(self.raw, profile.as_mut_ptr()) };
            profile
        });
        self.check().map(|()| profile)
    }

    /// The corner is in pixels of level 0, and the size in those of `level`.
    pub fn read(
        &self,
        level: i32,
        (x, y): (i64, i64),
        (width, height): (u32, u32),
    ) -> Result<Vec<Argb>, String> {
        let mut pixels = vec![0; width as usize * height as usize];
        let (into, read) = (pixels.as_mut_ptr(), self.library.read_region);
        unsafe { read(self.raw, into, x, y, level, width.into(), height.into()) };
        self.check().map(|()| pixels)
    }

    pub fn thumbnail_size(&self) -> Option<(u16, u16)> {
        let (mut width, mut height) = (-1, -1);
        let ask = self.library.get_associated_image_dimensions;
        unsafe { ask(self.raw, c"thumbnail".as_ptr(), &mut width, &mut height) };
        Some((width.try_into().ok()?, height.try_into().ok()?))
    }

    pub fn thumbnail(&self) -> Result<Vec<Argb>, String> {
        self.check()?;
        let (width, height) = self.thumbnail_size().ok_or("there is no thumbnail")?;
        let mut pixels = vec![0; usize::from(width) * usize::from(height)];
        let read = self.library.read_associated_image;
        unsafe { read(self.raw, c"thumbnail".as_ptr(), pixels.as_mut_ptr()) };
        self.check().map(|()| pixels)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: nothing else holds the handle now.
        unsafe { (self.library.close)(self.raw) }
    }
}
