#include <cotan/engine/detail/access.hpp>

namespace cotan {

Parameter::Parameter(Role role) : data_(std::make_shared<Data>()) { data_->role = role; }

Parameter::Parameter(Tensor value, Role role) : Parameter(role) { data_->value = std::move(value); }

Parameter Parameter::named(std::string name) const {
  Parameter handle = *this;
  handle.name_ = std::move(name);
  return handle;
}

Role Parameter::role() const { return data_->role; }

bool Parameter::has_value() const { return data_->value.has_value(); }

const Tensor& Parameter::value() const {
  std::optional<Tensor>& value = data_->value;
  if (!value) fail("parameter '", name_, "' has no shape yet: apply its layer to an input first");
  if constexpr (has_cuda) {
    if (data_->gpu_is_ahead) {
      const std::lock_guard lock(data_->copying);
      if (data_->gpu_is_ahead) cuda::download(value->data(), data_->on_gpu.get(), value->type().bytes());
      data_->gpu_is_ahead = false;
    }
  }
  return *value;
}

void Parameter::set(const Tensor& value) const {
  if (has_value()) {
    const Type& type = data_->value->type();
    require(value.type() == type, "cannot set parameter '", name_, "', which is ", type, ", to ", value.type());
  }
  detail_::Writing(*this).set(*this, value);
}

void detail_::Writing::set(const Parameter& parameter, const Tensor& value) const {
  if (!parameter.has_value()) parameter.data_->value.emplace(value.type());
  require(value.type() == parameter.value().type(), "another thread has given parameter '", parameter.name(),
          "' another shape");
  std::copy_n(value.data(), value.type().bytes(), parameter.data_->value->data());
}

std::uint64_t Parameter::version() const { return data_->usage.word / detail_::Usage::one_write; }

const Switch& Parameter::frozen() const { return data_->frozen; }

Parameter Parameter::clone() const {
  Parameter copy = Parameter(role()).named(name_);
  if (has_value()) copy.data_->value = value();
  copy.frozen().set(frozen().on());
  copy.data_->absence = data_->absence;
  return copy;
}

void detail_::allow_absence(const Parameter& parameter, const Absence& absence) {
  parameter.data_->absence = std::make_shared<const Absence>(absence);
}

const detail_::Absence* detail_::allowed_absence(const Parameter& parameter) { return parameter.data_->absence.get(); }

Tensor& Parameter::lend() const {
  const detail_::Writing writing(*this);
  auto& elements = const_cast<Tensor&>(value());
  data_->usage.word |= detail_::Usage::lent;
  return elements;
}

void Parameter::forget_value() const {
  data_->value.reset();
  data_->on_gpu.reset();
  data_->staging.reset();
  data_->gpu_is_ahead = false;
}

std::shared_ptr<std::byte> Parameter::on_gpu() const {
  const std::lock_guard lock(data_->copying);
  if constexpr (has_cuda) {
    if (data_->gpu_is_ahead) return data_->on_gpu;
    if (const std::uint64_t stamp = detail_::stamp_of(*this); !data_->on_gpu || data_->gpu_stamp != stamp) {
      const Index bytes = value().type().bytes();
      if (role() == Role::setting && !data_->staging) data_->staging.emplace(bytes);
      if (!data_->on_gpu) data_->on_gpu = cuda::allocate(bytes);
      if (const auto& staging = data_->staging) {
        staging->send(data_->on_gpu.get(), value().data());
      } else {
        cuda::upload(data_->on_gpu.get(), value().data(), bytes);
      }
      data_->gpu_stamp = stamp;
    }
  }
  return data_->on_gpu;
}

// A view from `edit` must show the new value at once. The write is counted only afterwards.
void Parameter::written_on_gpu() const {
  data_->gpu_is_ahead = true;
  if ((data_->usage.word & detail_::Usage::lent) != 0) value();
  data_->gpu_stamp = detail_::stamp_of(*this) + 1;
}

}  // namespace cotan
