#pragma once

// All that is needed to write and launch a kernel.
#include "warploom/kernel/control.hpp"
#include "warploom/kernel/launch.hpp"
#include "warploom/kernel/memory.hpp"
#include "warploom/kernel/value.hpp"
#include "warploom/kernel/workgroup.hpp"
