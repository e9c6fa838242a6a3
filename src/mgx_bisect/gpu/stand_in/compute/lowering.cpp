// Replaces the device's intrinsics and assembly with calls of `intrinsics()`. What is not covered
// makes the commit untestable, but only if a lane reaches it.
#include "ir.hpp"

#include <llvm-c/Target.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <sstream>

namespace mgx::ir {
namespace {

const std::string device_prefix = "llvm.amdgcn.";

bool is_float(LLVMTypeRef type)
{
    const auto kind = LLVMGetTypeKind(type);
    return kind == LLVMHalfTypeKind or kind == LLVMBFloatTypeKind or kind == LLVMFloatTypeKind or
           kind == LLVMDoubleTypeKind;
}

bool is_pointer(LLVMTypeRef type) { return LLVMGetTypeKind(type) == LLVMPointerTypeKind; }
bool is_vector(LLVMTypeRef type) { return LLVMGetTypeKind(type) == LLVMVectorTypeKind; }

unsigned bits_of(builder& edit, LLVMTypeRef type)
{
    return LLVMSizeOfTypeInBits(LLVMGetModuleDataLayout(edit.module), type);
}

bool fits_word(builder& edit, LLVMTypeRef type)
{
    const bool is_plain = is_float(type) or is_pointer(type) or is_vector(type) or
                          LLVMGetTypeKind(type) == LLVMIntegerTypeKind;
    return type == edit.nothing or (is_plain and bits_of(edit, type) <= 64);
}

// As `intrinsic` says that it is passed.
LLVMTypeRef wide_type(builder& edit, LLVMTypeRef type, bool as_bits)
{
    if(type == edit.nothing or is_pointer(type))
        return type == edit.nothing ? type : edit.pointer;
    return is_float(type) and not as_bits ? LLVMDoubleTypeInContext(edit.context) : edit.word;
}

value converted(builder& edit, value from, LLVMTypeRef to)
{
    auto* type = LLVMTypeOf(from);
    if(is_pointer(to))
        return LLVMBuildPointerCast(edit, from, to, "");
    if(is_float(type) and is_float(to))
        return LLVMBuildFPCast(edit, from, to, "");
    const auto integer = [&](LLVMTypeRef like) { return LLVMIntTypeInContext(edit.context, bits_of(edit, like)); };
    auto* bits = LLVMBuildIntCast2(edit, LLVMBuildBitCast(edit, from, integer(type), ""), integer(to), false, "");
    return LLVMBuildBitCast(edit, bits, to, "");
}

values arguments_of(value call)
{
    values all;
    for(unsigned i = 0; i < LLVMGetNumArgOperands(call); i++)
        all.push_back(LLVMGetOperand(call, i));
    return all;
}

value call_intrinsic(builder& edit, const intrinsic& called, LLVMTypeRef result, values arguments)
{
    const bool as_bits = called.behaviour == intrinsic::site;
    for(auto& each : arguments)
    {
        auto* type = wide_type(edit, LLVMTypeOf(each), as_bits);
        each       = LLVMIsUndef(each) ? LLVMConstNull(type) : converted(edit, each, type);
    }
    auto* wide = edit.call(called, wide_type(edit, result, as_bits), arguments);
    return result == edit.nothing ? wide : converted(edit, wide, result);
}

value uncovered(builder& edit, value call, const std::string& what)
{
    const auto why = "the virtual GPU does not cover " + what;
    auto* trap     = edit.call("uncovered", edit.nothing, {LLVMBuildGlobalString(edit, why.c_str(), "")});
    return LLVMTypeOf(call) == edit.nothing ? trap : LLVMConstNull(LLVMTypeOf(call));
}

// LLVM ends the name of an intrinsic with its types, such as ".v2f16.p1".
std::string without_types(std::string name)
{
    for(auto dot = name.rfind('.'); dot != std::string::npos; dot = name.rfind('.'))
    {
        const auto last = name.substr(dot + 1);
        const bool is_type = last.find_first_not_of("vibfp0123456789") == std::string::npos and
                             std::isdigit(last.back()) and last != "fp8" and last != "bf8";
        if(not is_type)
            break;
        name.resize(dot);
    }
    return name;
}

std::optional<std::size_t> index_of(const std::string& word, const std::vector<std::string>& words)
{
    const auto found = std::find(words.begin(), words.end(), word);
    return found == words.end() ? std::nullopt : std::optional<std::size_t>{found - words.begin()};
}

// The arguments of "dpp.combine" for a line such as "v_add_f32 $0 $0 $0 row_shr:4 bank_mask:0xe".
std::optional<values> dpp_arguments(builder& edit, const std::vector<std::string>& words)
{
    const auto& mnemonic = words[0];
    if(words.size() < 5 or mnemonic.size() != 9 or std::count(&words[1], &words[4], "$0") != 3)
        return std::nullopt;
    const auto operation = index_of(mnemonic.substr(2, 3), dpp_operations);
    const auto type      = index_of(mnemonic.substr(6), dpp_types);
    std::uint64_t control = 0, rows = 15, banks = 15;
    for(auto word = words.begin() + 4; word != words.end(); word++)
    {
        const auto name   = word->substr(0, word->find(':'));
        const auto number = std::strtoul(word->c_str() + word->find(':') + 1, nullptr, 0);
        if(name == "row_shr" or name == "row_shl")
            control = (name == "row_shr" ? 0x110 : 0x100) + number;
        else if(name == "row_bcast")
            control = number == 15 ? 0x142 : 0x143;
        else if(name == "row_mask" or name == "bank_mask")
            (name == "row_mask" ? rows : banks) = number;
        else
            return std::nullopt;
    }
    if(not operation or not type or control == 0)
        return std::nullopt;
    return values{edit.constant(*operation), edit.constant(*type), edit.constant(control),
                  edit.constant(rows), edit.constant(banks)};
}

// MIGraphX's assembly takes one operand, and gives one result.
value lower_assembly(builder& edit, value call)
{
    std::size_t size = 0;
    std::string text = LLVMGetInlineAsmAsmString(LLVMGetCalledValue(call), &size);
    std::replace(text.begin(), text.end(), ',', ' ');
    auto* type        = LLVMTypeOf(call);
    const bool is_one = LLVMGetNumArgOperands(call) == 1 and type != edit.nothing and fits_word(edit, type);
    value result      = is_one ? LLVMGetOperand(call, 0) : nullptr;
    std::istringstream lines(text);
    for(std::string line; std::getline(lines, line);)
    {
        std::istringstream spaced(line);
        const std::vector<std::string> words{std::istream_iterator<std::string>{spaced}, {}};
        if(words.empty() or words[0] == "s_nop" or words[0] == "s_waitcnt")
            continue;
        const bool unpacks = (words[0] == "v_cvt_f32_fp8" or words[0] == "v_cvt_f32_bf8") and
                             (words.size() == 3 or words.back() == "src0_sel:BYTE_0");
        auto dpp = dpp_arguments(edit, words);
        if(not is_one or not(unpacks or dpp))
            return uncovered(edit, call, "the instruction " + line);
        values arguments = dpp ? *dpp : values{edit.constant(0)};
        arguments.insert(arguments.begin(), result);
        const auto name = dpp ? "dpp.combine" : "cvt.f32." + words[0].substr(10);
        result          = call_intrinsic(edit, *find_intrinsic(name), type, arguments);
    }
    if(type == edit.nothing)
        return edit.call("s.waitcnt", type);
    return result != nullptr and LLVMTypeOf(result) == type ? result : uncovered(edit, call, "assembly with no instruction");
}

// Null for a call that stays as it is.
value lower_call(builder& edit, value call)
{
    if(LLVMIsAInlineAsm(LLVMGetCalledValue(call)))
        return lower_assembly(edit, call);
    const auto callee    = callee_of(call);
    const bool on_device = has_prefix(callee, device_prefix);
    const auto name      = on_device ? without_types(callee.substr(device_prefix.size())) : callee;
    const auto arguments = arguments_of(call);
    if(has_prefix(callee, "llvm.canonicalize"))
        return arguments[0];
    if(name == "global.atomic.fadd" or name == "flat.atomic.fadd")
        return LLVMBuildAtomicRMW(edit, LLVMAtomicRMWBinOpFAdd, arguments[0], arguments[1], LLVMAtomicOrderingMonotonic, false);
    if(has_prefix(callee, "__ockl_hostcall"))
        return uncovered(edit, call, "malloc and other calls of the host in a kernel");
    const auto* called = find_intrinsic(name);
    if(not on_device and (called == nullptr or not(has_prefix(callee, "llvm.") or has_prefix(callee, "__"))))
        return nullptr;
    const auto fits = [&](value each) { return fits_word(edit, LLVMTypeOf(each)); };
    if(called == nullptr or not fits(call) or not std::all_of(arguments.begin(), arguments.end(), fits))
        return uncovered(edit, call, callee);
    return call_intrinsic(edit, *called, LLVMTypeOf(call), arguments);
}

LLVMTypeRef element_of(LLVMTypeRef type) { return is_vector(type) ? LLVMGetElementType(type) : type; }

value filled(LLVMTypeRef type, std::uint64_t number)
{
    values parts(is_vector(type) ? LLVMGetVectorSize(type) : 1, LLVMConstInt(element_of(type), number, false));
    return is_vector(type) ? LLVMConstVector(parts.data(), parts.size()) : parts[0];
}

// A device gives some number for a division by zero, or one that overflows. The host would crash.
void guard_division(builder& edit, value division, bool is_signed)
{
    auto* type    = LLVMTypeOf(division);
    auto* divisor = LLVMBuildFreeze(edit, LLVMGetOperand(division, 1), "");
    auto* crashes = LLVMBuildIsNull(edit, divisor, "");
    if(is_signed)
    {
        auto* dividend  = LLVMBuildFreeze(edit, LLVMGetOperand(division, 0), "");
        auto* least     = filled(type, std::uint64_t{1} << (LLVMGetIntTypeWidth(element_of(type)) - 1) % 64);
        auto* overflows = LLVMBuildAnd(edit, LLVMBuildICmp(edit, LLVMIntEQ, dividend, least, ""),
                                       LLVMBuildICmp(edit, LLVMIntEQ, divisor, LLVMConstAllOnes(type), ""), "");
        crashes         = LLVMBuildOr(edit, crashes, overflows, "");
        LLVMSetOperand(division, 0, dividend);
    }
    LLVMSetOperand(division, 1, LLVMBuildSelect(edit, crashes, filled(type, 1), divisor, ""));
}

// A device saturates to 32 bits or more, or to 16 for a half, and then cuts the number down to a
// narrower type. It makes any byte from a signed number, so -1.0 becomes 255.
value saturated(builder& edit, value conversion, bool is_signed)
{
    auto* type             = LLVMTypeOf(conversion);
    auto* from             = LLVMGetOperand(conversion, 0);
    const unsigned bits    = LLVMGetIntTypeWidth(element_of(type));
    const bool is_half     = LLVMGetTypeKind(element_of(LLVMTypeOf(from))) == LLVMHalfTypeKind;
    const std::string name = is_signed or bits <= 8 ? "llvm.fptosi.sat" : "llvm.fptoui.sat";
    auto* wide             = LLVMIntTypeInContext(edit.context, std::max(is_half ? 16U : 32U, bits));
    LLVMTypeRef types[] = {is_vector(type) ? LLVMVectorType(wide, LLVMGetVectorSize(type)) : wide, LLVMTypeOf(from)};
    auto* function = LLVMGetIntrinsicDeclaration(edit.module, LLVMLookupIntrinsicID(name.data(), name.size()), types, 2);
    auto* result   = LLVMBuildCall2(edit, LLVMGlobalGetValueType(function), function, &from, 1, "");
    return LLVMBuildTruncOrBitCast(edit, result, type, "");
}

// Null for an instruction that stays.
value lower(builder& edit, value instruction)
{
    switch(LLVMGetInstructionOpcode(instruction))
    {
    case LLVMCall: return lower_call(edit, instruction);
    case LLVMFPToSI: return saturated(edit, instruction, true);
    case LLVMFPToUI: return saturated(edit, instruction, false);
    case LLVMSDiv:
    case LLVMSRem: return guard_division(edit, instruction, true), nullptr;
    case LLVMUDiv:
    case LLVMURem: return guard_division(edit, instruction, false), nullptr;
    // For a pair of halves, the device's compiler claims the alignment of one.
    case LLVMAtomicRMW: return LLVMSetAlignment(instruction, bits_of(edit, LLVMTypeOf(instruction)) / 8), nullptr;
    default: return nullptr;
    }
}

} // namespace

void lower_instructions(builder& edit, value function)
{
    for(auto* instruction : instructions(function))
    {
        if(LLVMIsAPHINode(instruction))
            continue;
        edit.before(instruction);
        if(auto* replacement = lower(edit, instruction))
        {
            if(LLVMTypeOf(instruction) != edit.nothing)
                LLVMReplaceAllUsesWith(instruction, replacement);
            LLVMInstructionEraseFromParent(instruction);
        }
    }
}

} // namespace mgx::ir
