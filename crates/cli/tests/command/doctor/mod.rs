//! Each fault that the doctor knows.
