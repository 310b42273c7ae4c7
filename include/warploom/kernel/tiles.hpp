#pragma once

// The tile layer: a matrix kernel written with it runs on any device's matrix units, and on multiply-adds where there
// are none. docs/tiles.md introduces it.
#include "warploom/kernel/tiles/fragment.hpp"
#include "warploom/kernel/tiles/global_tile.hpp"
#include "warploom/kernel/tiles/loop_plan.hpp"
#include "warploom/kernel/tiles/main_loop.hpp"
#include "warploom/kernel/tiles/matrix_operand.hpp"
#include "warploom/kernel/tiles/pipeline.hpp"
#include "warploom/kernel/tiles/shared_tile.hpp"
#include "warploom/kernel/tiles/tile_store.hpp"
#include "warploom/kernel/tiles/unit.hpp"
