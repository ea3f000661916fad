#include "engine/engine_case.hpp"

#include <thread>

#include "support/pattern.hpp"

namespace rdmio::test {
namespace {

class string_region final : public test_region {
 public:
  explicit string_region(std::size_t size) : text_(size, 0) {
    bytes = std::as_writable_bytes(std::span(text_));
  }

  std::string read(std::size_t offset, std::size_t size) const override {
    return text_.substr(offset, size);
  }
  void write(std::string_view text) override { text.copy(text_.data(), text_.size()); }

 private:
  std::string text_;
};

auto make_regions(std::size_t count, std::size_t size, std::size_t seed, region_maker place) {
  std::vector<std::unique_ptr<test_region>> made;
  for (std::size_t i = 0; i < count; ++i)
    made.emplace_back(place(size))->write(pattern(size, seed * 1000 + i));
  return made;
}

std::vector<pool_region> bytes_of(const std::vector<std::unique_ptr<test_region>>& regions) {
  std::vector<pool_region> all;
  all.reserve(regions.size());
  for (const auto& each : regions) all.emplace_back(each->bytes);
  return all;
}

}  // namespace

std::unique_ptr<test_region> host_region(std::size_t size) {
  return std::make_unique<string_region>(size);
}

void engine_setting::idle(duration span) { std::this_thread::sleep_for(span); }

void PrintTo(const engine_subject& subject, std::ostream* out) { *out << subject.name; }

engine_subject subject_at(const std::string& name, const std::string& url) {
  return {name, [url] {
            auto made = std::make_unique<engine_setting>();
            made->url = url;
            return made;
          }};
}

std::vector<std::int64_t> first_blocks(std::size_t count) {
  const auto numbers = std::views::iota(0, int(count));
  return {numbers.begin(), numbers.end()};
}

test_pool::test_pool(engine& owner, std::size_t count, std::size_t blocks, std::size_t block_bytes,
                     std::size_t seed, region_maker place)
    : regions(make_regions(count, blocks * block_bytes, seed, place)),
      pool(owner.register_pool(bytes_of(regions), block_bytes).wait().value()) {}

std::string test_pool::block(std::int64_t number) const {
  std::string all;
  for (const auto& each : regions)
    all += each->read(number * pool.block_bytes(), pool.block_bytes());
  return all;
}

std::vector<std::string> test_pool::contents() const {
  std::vector<std::string> all;
  all.reserve(regions.size());
  for (const auto& each : regions) all.push_back(each->read(0, each->bytes.size()));
  return all;
}

void engines::SetUp() {
  listener_ = owner_.listen(setting_->url).value();
  to_owner_ = finish(client_.connect(address())).value();
}

std::string engines::address() const {
  const std::string& url = setting_->url;
  return listener_->address() + url.substr(std::min(url.find('?'), url.size()));
}

bool engines::run_until(const std::function<bool()>& happened, duration limit) {
  for (duration pause = 1us; !happened();) {
    const bool owner_worked = owner_.poll();
    if (client_.poll() || owner_worked) {
      pause = 1us;
      continue;
    }
    limit -= pause;
    if (limit < 0s) return false;
    setting_->idle(pause);
    pause = std::min<duration>(pause * 2, 1ms);
  }
  return true;
}

std::string engines::receive(const engine_peer& from) {
  const auto got = finish(from.receive());
  return got ? std::string(got->text()) : "failed: " + got.error().message();
}

INSTANTIATE_TEST_SUITE_P(all, engines, testing::ValuesIn(engine_subjects()),
                         testing::PrintToStringParamName());

}  // namespace rdmio::test
