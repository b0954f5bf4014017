//! Headers as Python's dictionaries.

use fanwire::{HeaderValue, Headers};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyMapping, PyString};

use crate::errors::{raise, wrong_type};

/// Converts a mapping from `str` to `str` or `bytes`.
#[inline]
pub(crate) fn from_mapping(given: Option<&Bound<'_, PyAny>>) -> PyResult<Headers> {
    let mut headers = Headers::new();
    let Some(given) = given else { return Ok(headers) };
    let mapping =
        given.cast::<PyMapping>().map_err(|_| wrong_type("headers are a dictionary", given))?;
    for item in mapping.items()? {
        let (name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item.extract()?;
        let name =
            name.cast::<PyString>().map_err(|_| wrong_type("a header's name is str", &name))?;
        let value = match (value.cast::<PyString>(), value.cast::<PyBytes>()) {
            (Ok(text), _) => HeaderValue::Text(text.to_str()?),
            (_, Ok(bytes)) => HeaderValue::Bytes(bytes.as_bytes()),
            _ => return Err(wrong_type(&format!("the header {name:?} is str or bytes"), &value)),
        };
        headers.insert(name.to_str()?, value).map_err(raise)?;
    }
    Ok(headers)
}

/// The headers of a message that Python holds. They take no room if there are none.
#[derive(Debug, Default)]
pub(crate) struct HeldHeaders(Option<Box<Headers>>);

impl HeldHeaders {
    #[inline]
    pub(crate) fn new(headers: Headers) -> Self {
        Self((!headers.is_empty()).then(|| Box::new(headers)))
    }

    pub(crate) fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let dict = PyDict::new(py);
        for (name, value) in self.0.iter().flat_map(|headers| headers.iter()) {
            match value {
                HeaderValue::Text(text) => dict.set_item(name, text)?,
                HeaderValue::Bytes(bytes) => dict.set_item(name, PyBytes::new(py, bytes))?,
            }
        }
        Ok(dict)
    }
}
