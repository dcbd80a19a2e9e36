// The part of bridge.cpp for libraries that export functions through tvm-ffi's C interface.
//
// A tvm-ffi object carries the function that frees it, in the calling convention of the side that
// made it. So no object changes owners here: errors and results are copied.
#pragma once
#include <tvm/ffi/c_api.h>
#include <tvm/ffi/extra/c_env_api.h>

#include <cstdint>

namespace {
namespace tvm_ffi {

using SafeCall = int(MS*)(void*, const TVMFFIAny*, int32_t, TVMFFIAny*);

template <class Cell> const Cell& cell_of(const void* object) {
  return *reinterpret_cast<const Cell*>(static_cast<const TVMFFIObject*>(object) + 1);
}

int fail(const std::string& problem) {
  LINUX(TVMFFIErrorSetRaisedFromCStr)("RuntimeError", ("bridge: " + problem).c_str());
  return -1;
}

void set_raised(TVMFFIObjectHandle error) {
  const auto& cell = cell_of<TVMFFIErrorCell>(error);
  const std::string kind(cell.kind.data, cell.kind.size), text(cell.message.data, cell.message.size);
  LINUX(TVMFFIErrorSetRaisedFromCStr)(kind.c_str(), text.c_str());
}

// Linux's unwinder cannot read Windows' frames.
const TVMFFIByteArray* backtrace(const char*, int, const char*, int) {
  static const TVMFFIByteArray empty{"", 0};
  return &empty;
}

// Only error messages name a type. The extra reference keeps Windows code from freeing the text.
int type_name(const DLDataType* type, TVMFFIAny* name) {
  const int error = LINUX(TVMFFIDataTypeToString)(type, name);
  if (!error && name->type_index >= kTVMFFIStaticObjectBegin) LINUX(TVMFFIObjectIncRef)(name->v_obj);
  return error;
}

void* replacement(const std::string& name) {
  if (name == "TVMFFIErrorSetRaised") return (void*)set_raised;
  if (name == "TVMFFIBacktrace") return (void*)backtrace;
  if (name == "TVMFFIDataTypeToString") return (void*)type_name;
  return nullptr;
}

// Replaces an array of numbers that Windows code made by one that Linux made.
int copy_result(TVMFFIAny* result) {
  TVMFFIObject* object = result->v_obj;
  const bool is_array = result->type_index == kTVMFFIArray;
  *result = {};
  if (!is_array) return fail("of objects, a function can return only an array");
  const auto& array = cell_of<TVMFFISeqCell>(object);
  auto items = static_cast<TVMFFIAny*>(array.data);
  for (int64_t i = 0; i < array.size; i++)
    if (items[i].type_index >= kTVMFFIStaticObjectBegin) return fail("an array holds an object");
  static const TVMFFIObjectHandle make_array = [] {
    const TVMFFIByteArray name{"ffi.Array", strlen("ffi.Array")};
    TVMFFIObjectHandle found = nullptr;
    LINUX(TVMFFIFunctionGetGlobal)(&name, &found);
    return found;
  }();
  const int error = LINUX(TVMFFIFunctionCall)(make_array, items, array.size, result);
  if (uint32_t(--object->combined_ref_count) == 0)
    ((void(MS*)(void*, int))object->deleter)(object, kTVMFFIObjectDeleterFlagBitMaskBoth);
  return error;
}

int call(void* number, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* result) {
  Kernel& function = kernels[reinterpret_cast<uintptr_t>(number) - 1];
  if (!pthread_equal(pthread_self(), wine_thread))
    return fail(function.name + " was called from another thread");
  function.calls++;
  if (int error = ((SafeCall)function.code)(nullptr, arguments, count, result)) return error;
  return result->type_index >= kTVMFFIStaticObjectBegin ? copy_result(result) : 0;
}

}  // namespace tvm_ffi
}  // namespace

// Makes a function of a loaded library tvm-ffi's global function `name`. False if there is none.
extern "C" bool bridge_register_ffi(const char16_t* library, const char* symbol, const char* name) {
  void* code = host->find(library, symbol);
  if (!code) return false;
  kernels.push_back({name, (Boxed)code, 0});
  const TVMFFIByteArray key{name, strlen(name)};
  TVMFFIObjectHandle function = nullptr;
  void* number = reinterpret_cast<void*>(kernels.size());  // from 1: tvm-ffi does not pass on a null
  return !LINUX(TVMFFIFunctionCreate)(number, tvm_ffi::call, nullptr, &function) &&
         !LINUX(TVMFFIFunctionSetGlobal)(&key, function, 1);
}
