#include "path/tls/credential_set.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"

namespace rdmio::detail {
namespace {

/// Several times a system's whole list of authorities.
constexpr std::size_t largest_credential = std::size_t{1} << 20;

/// Whether it may be a key that was given in place of its file's name, and must not be shown.
bool looks_like_contents(std::string_view file) {
  std::string_view text = trim(file);
  if (text.starts_with("0x") || text.starts_with("0X")) text.remove_prefix(2);
  return text.contains("-----") || text.contains('\n') ||
         (text.size() >= 32 && text.find_first_not_of("0123456789abcdefABCDEF") == text.npos);
}

/// A shell does not expand "~" inside a URL, and a server may change its folder after `listen`.
std::string absolute_path(std::string_view file) {
  const char* const home = file.starts_with("~/") ? ::secure_getenv("HOME") : nullptr;
  const std::string whole =
      home != nullptr ? std::string(home) += file.substr(1) : std::string(file);
  std::error_code failed;
  const std::filesystem::path found = std::filesystem::absolute(whole, failed);
  return failed ? whole : found.string();
}

result<void> read_file(credential& into) {
  const auto cannot_read = [&] {
    const error cause = error::from_errno(errno, "cannot read it");
    return failure(cause == errc::no_resources ? in_context(into.name, cause)
                                               : into.refusal(cause.message()));
  };
  const auto file =
      descriptor::open([&] { return ::open(into.path.c_str(), O_RDONLY | O_CLOEXEC); });
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) return cannot_read();
  // A pipe gives its bytes only once.
  if (!S_ISREG(status.st_mode)) into.path.clear();
  // In one piece, so that growing leaves no copy behind.
  const std::size_t expected =
      into.path.empty() ? SIZE_MAX : static_cast<std::size_t>(status.st_size);
  std::string& text = into.text.get();
  text.resize(std::min(expected, largest_credential) + 1);
  std::size_t size = 0;
  for (ssize_t more = 1; more != 0 && size < text.size();) {
    more = ::read(file.get(), text.data() + size, text.size() - size);
    if (more < 0 && errno != EINTR) return cannot_read();
    size += static_cast<std::size_t>(std::max<ssize_t>(more, 0));
  }
  if (size > largest_credential)
    return failure(into.refusal("it is larger than " + format_size(largest_credential)));
  text.resize(size);
  return {};
}

result<credential> read_option(const std::string& option, std::string_view text,
                               std::string_view file) {
  if (file.empty()) return text.empty() ? credential() : credential{option, {}, secret_text(text)};
  const bool hidden = looks_like_contents(file);
  credential found{option + "_file" + (hidden ? "" : ' ' + quote(file)), absolute_path(file), {}};
  if (!text.empty()) return failure(found.refusal(option + " is set too (use one of the two)"));
  if (file.contains('\0')) return failure(found.refusal("its name has a zero byte"));
  const auto read = read_file(found);
  if (read) return found;
  return failure(hidden ? found.refusal("it takes the name of a file, and not its contents")
                        : read.error());
}

/// What is missing or too much, or null.
const char* flaw_of(const credential_set& given) noexcept {
  if (given.psk) {
    return given.cert || given.key || given.ca
               ? "psk_file goes with none of cert_file, key_file and ca_file"
               : nullptr;
  }
  if (given.cert && !given.key) return "cert_file needs key_file, which may name the same file";
  if (given.key && !given.cert) return "key_file needs cert_file (for a shared key, use psk_file)";
  if (given.for_server && !given.cert)
    return "a listener with ca_file needs cert_file and key_file";
  if (!given.for_server && !given.ca) return "a client needs ca_file, to check the server with";
  return nullptr;
}

}  // namespace

secret_text::~secret_text() { ::explicit_bzero(text_.data(), text_.size()); }

error credential::refusal(std::string_view why) const {
  return {errc::invalid_argument, "bad option " + name + ": " += why};
}

bool has_credentials(const connection_options& options) noexcept {
  return std::ranges::any_of(credential_options,
                             [&](auto member) { return !(options.*member).empty(); });
}

result<credential_set> credential_set::read(const connection_options& options, bool for_server) {
  credential_set given{.psk = {}, .cert = {}, .key = {}, .ca = {}, .for_server = for_server};
  auto step = assign(given.psk, read_option("psk", options.psk, options.psk_file));
  if (step) step = assign(given.cert, read_option("cert", options.cert, options.cert_file));
  if (step) step = assign(given.key, read_option("key", options.key, options.key_file));
  if (step) step = assign(given.ca, read_option("ca", options.ca, options.ca_file));
  if (!step) return failure(step.error());
  if (const char* const flaw = flaw_of(given))
    return failure(errc::invalid_argument, std::string("bad options: ") + flaw);
  return given;
}

result<credential_set> credential_set::read_again() const {
  credential_set now = *this;
  for (credential* const each : {&now.psk, &now.cert, &now.key, &now.ca}) {
    if (each->path.empty()) continue;
    each->text = {};
    if (const auto read = read_file(*each); !read) return failure(read.error());
  }
  return now;
}

}  // namespace rdmio::detail
