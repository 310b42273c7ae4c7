#pragma once

#include <cmath>

namespace warploom::host {

#ifdef __MINGW32__
// MinGW's own rounds twice, so these are Windows's.
float fma(float a, float b, float c);
double fma(double a, double b, double c);
#else
using std::fma;
#endif

}  // namespace warploom::host
