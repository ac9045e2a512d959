//! The ways in which a call can end other than in success.

pub use crate::sys::NVENCSTATUS;

/// The statuses that the double returns of its own accord.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Status {
    UnsupportedDevice = NVENCSTATUS::NV_ENC_ERR_UNSUPPORTED_DEVICE as u32,
    InvalidEncoder = NVENCSTATUS::NV_ENC_ERR_INVALID_ENCODERDEVICE as u32,
    InvalidDevice = NVENCSTATUS::NV_ENC_ERR_INVALID_DEVICE as u32,
    InvalidPointer = NVENCSTATUS::NV_ENC_ERR_INVALID_PTR as u32,
    InvalidParam = NVENCSTATUS::NV_ENC_ERR_INVALID_PARAM as u32,
    InvalidCall = NVENCSTATUS::NV_ENC_ERR_INVALID_CALL as u32,
    OutOfMemory = NVENCSTATUS::NV_ENC_ERR_OUT_OF_MEMORY as u32,
    NotInitialised = NVENCSTATUS::NV_ENC_ERR_ENCODER_NOT_INITIALIZED as u32,
    UnsupportedParam = NVENCSTATUS::NV_ENC_ERR_UNSUPPORTED_PARAM as u32,
    NotEnoughBuffer = NVENCSTATUS::NV_ENC_ERR_NOT_ENOUGH_BUFFER as u32,
    InvalidVersion = NVENCSTATUS::NV_ENC_ERR_INVALID_VERSION as u32,
    MapFailed = NVENCSTATUS::NV_ENC_ERR_MAP_FAILED as u32,
    NeedMoreInput = NVENCSTATUS::NV_ENC_ERR_NEED_MORE_INPUT as u32,
    Generic = NVENCSTATUS::NV_ENC_ERR_GENERIC as u32,
    Unimplemented = NVENCSTATUS::NV_ENC_ERR_UNIMPLEMENTED as u32,
    RegisterFailed = NVENCSTATUS::NV_ENC_ERR_RESOURCE_REGISTER_FAILED as u32,
    NotRegistered = NVENCSTATUS::NV_ENC_ERR_RESOURCE_NOT_REGISTERED as u32,
    NotMapped = NVENCSTATUS::NV_ENC_ERR_RESOURCE_NOT_MAPPED as u32,
}

/// A status other than success.
pub struct Refusal {
    pub status: u32,
    /// The rule that the client broke, if it is to blame.
    pub breach: Option<String>,
}

impl Refusal {
    pub fn breach(status: Status, rule: impl Into<String>) -> Self {
        Self { status: status as u32, breach: Some(rule.into()) }
    }

    pub fn blameless(status: Status) -> Self {
        Self { status: status as u32, breach: None }
    }
}

pub type Outcome<T = ()> = Result<T, Refusal>;

/// Refuses the call, as a breach, unless the condition holds.
macro_rules! require {
    ($condition:expr, $status:ident, $($rule:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::status::Refusal::breach($crate::status::Status::$status, format!($($rule)+))),
        }
    };
}
pub(crate) use require;

/// A pointer argument that must not be null.
pub fn given<T>(argument: Option<T>) -> Outcome<T> {
    argument.ok_or_else(|| Refusal::breach(Status::InvalidPointer, "a pointer is null"))
}

/// The number in an enum field. A C client may leave any number there, so the field is never read as a Rust enum.
pub fn number<T>(field: &T) -> u32 {
    const { assert!(size_of::<T>() == 4 && align_of::<T>() == 4) };
    // SAFETY: the field is four aligned bytes, and the header's enums have no padding.
    unsafe { std::ptr::from_ref(field).cast::<u32>().read() }
}
