/* Older programs include this for what zmq.h now declares. Licence: MIT OR Apache-2.0. */

#include "zmq.h"
